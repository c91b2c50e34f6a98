# frozen_string_literal: true

# Sends a Ruby agent through retrytrap's proxy. stripe-ruby turns off Net::HTTP's reading of the
# proxy variables and trusts only its own bundle. Net::HTTP is patched when the agent loads it.
module RetrytrapPreload
  PROXY = ENV["RETRYTRAP_PROXY"]
  CA = ENV["RETRYTRAP_CA"]
  NO_PROXY = ENV.fetch("no_proxy", "")

  def start(*)
    retrytrap_use_proxy unless retrytrap_exempt?
    retrytrap_trust_ca if use_ssl? && (cert_store || ca_file || ca_path)
    super
  end

  private

  def retrytrap_exempt?
    ip = address if address.match?(/\A[\d.]+\z|:/)
    !URI::Generic.use_proxy?(address, ip, port, NO_PROXY)
  end

  def retrytrap_use_proxy
    proxy = URI(PROXY)
    self.proxy_from_env = false
    self.proxy_address = proxy.hostname
    self.proxy_port = proxy.port
    self.proxy_user = proxy.user && URI.decode_www_form_component(proxy.user)
    self.proxy_pass = proxy.password && URI.decode_www_form_component(proxy.password)
  end

  def retrytrap_trust_ca
    self.cert_store ||= OpenSSL::X509::Store.new
    cert_store.add_file(CA)
  end
end

if RetrytrapPreload::PROXY && defined?(Net::HTTP)
  Net::HTTP.prepend(RetrytrapPreload)
elsif RetrytrapPreload::PROXY
  TracePoint.new(:class) do |trace|
    next unless defined?(Net::HTTP) && Net::HTTP.equal?(trace.self)

    trace.disable
    Net::HTTP.prepend(RetrytrapPreload)
  end.enable
end
