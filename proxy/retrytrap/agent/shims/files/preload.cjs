// Sends a Node agent through retrytrap's proxy. Neither stripe-node nor fetch reads HTTPS_PROXY.
//
// It works beneath every HTTP client, at the socket, so the agent's own agents and dispatchers keep
// their settings. A socket must exist before its tunnel does, so a relay on loopback joins the two.
// Of any other connection, guard.cjs asks retrytrap.
"use strict";

const diagnostics = require("diagnostics_channel");
const net = require("net");
const { connectDirectly, guardConnection, normalise, proxy, requestTo } = require("./guard.cjs");

const exempt = (process.env.no_proxy || "").toLowerCase().split(/[\s,]+/).filter(Boolean);

// undici, which is behind fetch, announces each connection just before it dials.
const undiciDials = diagnostics.channel("undici:client:beforeConnect");
let announced = null;

function isExempt(host, port) {
  return exempt.some((entry) => {
    const [network, bits] = entry.split("/");
    if (bits && net.isIP(network) && net.isIP(host)) {
      const subnet = new net.BlockList();
      subnet.addSubnet(network, Number(bits), `ipv${net.isIP(network)}`);
      return subnet.check(host, `ipv${net.isIP(host)}`);
    }
    const name = normalise(entry.replace(/^\*?\./, ""));
    return [`.${host}`, `.${host}:${port}`].some((dotted) => dotted.endsWith(`.${name}`));
  });
}

function needsTunnel(isHttp, host, port) {
  if (`.${host}`.endsWith(".stripe.com")) return true;
  const isProxy = host === normalise(proxy.hostname) && port === Number(proxy.port || 80);
  return isHttp && !isProxy && !isExempt(host, port);
}

function openTunnel(target, onOpen, onError) {
  const tunnel = new net.Socket({ allowHalfOpen: true }).setNoDelay();
  const onEnd = () => onError(new Error(`retrytrap's proxy refused a tunnel to ${target}`));
  let answer = "";
  tunnel.on("error", onError).on("end", onEnd);
  tunnel.on("data", function onData(data) {
    answer += data.toString("latin1");
    if (!answer.includes("\r\n\r\n")) return;
    if (answer.split(" ")[1] !== "200") return onEnd();
    tunnel.pause().off("data", onData).off("end", onEnd).off("error", onError);
    // A server that speaks first, as a mail server does, may have begun.
    tunnel.unshift(Buffer.from(answer.slice(answer.indexOf("\r\n\r\n") + 4), "latin1"));
    onOpen();
  });
  connectDirectly.call(tunnel, { host: normalise(proxy.hostname), port: proxy.port || 80 });
  tunnel.write(requestTo(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}`));
  return tunnel;
}

// A close stays a close and a reset a reset: they are different faults.
function pass(from, to) {
  from.on("error", () => (to.resetAndDestroy && !to.destroyed ? to.resetAndDestroy() : to.destroy()));
  from.unref().pipe(to);
}

function connectThroughProxy(socket, target, onConnect) {
  const relay = net.createServer({ allowHalfOpen: true, noDelay: true }, (near) => {
    relay.close();
    tunnel.off("error", fail);
    socket.off("close", abandon);
    pass(near, tunnel);
    pass(tunnel, near);
  });
  const fail = (error) => socket.destroy(error);
  const abandon = () => {
    relay.close();
    tunnel.destroy();
  };
  const join = () => {
    tunnel.on("error", fail);
    relay.listen({ host: "127.0.0.1", port: 0, exclusive: true }, () => {
      if (socket.destroyed) return abandon();
      connectDirectly.call(socket, { host: "127.0.0.1", port: relay.address().port }, onConnect);
    });
  };
  const tunnel = openTunnel(target, join, fail);
  relay.on("error", fail);
  socket.connecting = true; // so that writes wait
  return socket.once("close", abandon);
}

// net.connect passes its arguments as an array, and others may pass a port and a host, or a path.
function optionsOf(args) {
  if (Array.isArray(args[0])) return args[0];
  const onConnect = args.find((each) => typeof each === "function");
  if (typeof args[0] === "object") return [args[0], onConnect];
  const host = typeof args[1] === "string" ? args[1] : undefined;
  return [Number(args[0]) >= 0 ? { port: args[0], host } : { path: args[0] }, onConnect];
}

function connect(...args) {
  const [options, onConnect] = optionsOf(args);
  const direct = () => connectDirectly.apply(this, args);
  if (!options || !(options.path || options.port)) return direct();
  const [host, port] = [normalise(options.host), Number(options.port)];
  const tunnel = () => connectThroughProxy(this, `${net.isIPv6(host) ? `[${host}]` : host}:${port}`, onConnect);
  const isHttp = "_agentKey" in options || announced === host;
  announced = null;
  if (!options.path && needsTunnel(isHttp, host, port)) return tunnel();
  return guardConnection(this, options, isHttp, { direct, tunnel });
}

if (proxy) {
  undiciDials.subscribe(({ connectParams }) => (announced = normalise(connectParams.hostname)));
  net.Socket.prototype.connect = connect;
  if (process.env.RETRYTRAP_SITES) require("./sites.cjs");
  try {
    if (process.env.RETRYTRAP_BOARD && require("worker_threads").isMainThread) require("./state.cjs");
  } catch {} // the agent works without it, and the run notices
}

module.exports = { undiciDials }; // a channel that nothing holds is collected, with its subscribers
