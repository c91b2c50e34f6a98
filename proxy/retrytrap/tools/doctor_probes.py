"""The programs that `doctor` runs. Each prints a version, then makes one request to $PROBE_URL."""

from typing import NamedTuple

NOT_INSTALLED = 77  # the exit status of a probe whose library is missing


class Probe(NamedTuple):
    name: str
    programs: tuple[str, ...]  # the first that is on PATH is used
    options: tuple[str, ...]
    source: str  # the last argument
    file_name: str = ""  # if given, the source is passed as a file of this name


_PYTHON = ("python3", "python")

_URLLIB = """
import os, platform, urllib.request
print("Python", platform.python_version())
urllib.request.urlopen(os.environ["PROBE_URL"])
"""

_STRIPE_PYTHON = f"""
import os
try:
    import stripe
except ImportError:
    raise SystemExit({NOT_INSTALLED})
print(getattr(stripe, "VERSION", None) or stripe.version.VERSION)
stripe.api_key, stripe.api_base, stripe.max_network_retries = "sk_test_doctor", os.environ["PROBE_URL"], 0
stripe.Balance.retrieve()
"""

_AIOHTTP = f"""
import asyncio, os
try:
    import aiohttp
except ImportError:
    raise SystemExit({NOT_INSTALLED})
print(aiohttp.__version__)
async def main():
    async with aiohttp.ClientSession() as session, session.get(os.environ["PROBE_URL"]):
        pass
asyncio.run(main())
"""

_FETCH = f"""
if (!globalThis.fetch) process.exit({NOT_INSTALLED});
console.log("Node", process.versions.node);
fetch(process.env.PROBE_URL).then((response) => response.text());
"""

_STRIPE_NODE = f"""
try {{ require.resolve("stripe"); }} catch {{ process.exit({NOT_INSTALLED}); }}
const Stripe = require("stripe");
console.log(Stripe.PACKAGE_VERSION);
const settings = {{ host: "127.0.0.1", port: process.env.PROBE_PORT, maxNetworkRetries: 0 }};
new Stripe("sk_test_doctor", settings).balance.retrieve();
"""

_CURL = f"""
command -v curl > /dev/null || exit {NOT_INSTALLED}
curl --version | cut -d " " -f 1-2
curl --silent --show-error "$PROBE_URL"
"""

_NET_HTTP = """
require "net/http"
puts "Ruby #{RUBY_VERSION}"
Net::HTTP.get(URI(ENV["PROBE_URL"]))
"""

_STRIPE_RUBY = f"""
begin; require "stripe"; rescue LoadError; exit {NOT_INSTALLED}; end
puts Stripe::VERSION
Stripe.api_key, Stripe.api_base, Stripe.max_network_retries = "sk_test_doctor", ENV["PROBE_URL"], 0
Stripe::Balance.retrieve
"""

# Go never takes a proxy to loopback, so this asks which proxy it would take to Stripe.
_GO = """
package main

import ("fmt"; "net/http"; "os"; "runtime")

func main() {
    fmt.Println(runtime.Version())
    stripe, _ := http.NewRequest("GET", "https://api.stripe.com", nil)
    proxy, _ := http.ProxyFromEnvironment(stripe)
    client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}
    if _, err := client.Get(os.Getenv("PROBE_URL")); err != nil {
        fmt.Fprintln(os.Stderr, "error:", err)
        os.Exit(1)
    }
}
"""

_STRIPE_PHP = f"""<?php
if (is_file("vendor/autoload.php")) require "vendor/autoload.php";
if (!class_exists("Stripe\\\\Stripe")) exit({NOT_INSTALLED});
echo Stripe\\Stripe::VERSION, "\\n";
(new Stripe\\StripeClient(["api_key" => "sk_test_doctor", "api_base" => getenv("PROBE_URL")]))
    ->balance->retrieve();
"""

_JAVA = """
class Main {
    public static void main(String[] arguments) throws Exception {
        System.out.println("Java " + System.getProperty("java.version"));
        java.net.URI.create(System.getenv("PROBE_URL")).toURL().openStream().close();
    }
}
"""

PROBES = (
    Probe("Python urllib", _PYTHON, ("-c",), _URLLIB),
    Probe("stripe-python", _PYTHON, ("-c",), _STRIPE_PYTHON),
    Probe("aiohttp", _PYTHON, ("-c",), _AIOHTTP),
    Probe("Node fetch", ("node",), ("-e",), _FETCH),
    Probe("stripe-node", ("node",), ("-e",), _STRIPE_NODE),
    Probe("curl", ("sh",), ("-c",), _CURL),
    Probe("Ruby Net::HTTP", ("ruby",), ("-e",), _NET_HTTP),
    Probe("stripe-ruby", ("ruby",), ("-e",), _STRIPE_RUBY),
    Probe("Go net/http", ("go",), ("run",), _GO, "probe.go"),
    Probe("stripe-php", ("php",), ("-d", "display_errors=stderr"), _STRIPE_PHP, "probe.php"),
    Probe("JVM HttpsURLConnection", ("java",), (), _JAVA, "Main.java"),
)
