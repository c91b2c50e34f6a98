// Asks retrytrap what is to become of each connection, and does as it says. net/gate.py has the rules.
"use strict";

const dns = require("dns");
const net = require("net");
const path = require("path");

const connectDirectly = net.Socket.prototype.connect;
const lookupDirectly = dns.lookup;
const { RETRYTRAP_DIRECT, RETRYTRAP_GUARD, RETRYTRAP_PROXY, RETRYTRAP_SITES, no_proxy } = process.env;
const proxy = RETRYTRAP_PROXY && new URL(RETRYTRAP_PROXY);
const ourPorts = [RETRYTRAP_PROXY, RETRYTRAP_DIRECT].filter(Boolean).map((url) => Number(new URL(url).port));
const unresolved = new Map(); // names, by their placeholder addresses

function normalise(host) {
  return unresolved.get(host) || String(host || "localhost").toLowerCase().replace(/^\[|\]$|\.$/g, "");
}

function requestTo(head, body = "") {
  const login = Buffer.from(decodeURIComponent(`${proxy.username}:${proxy.password}`)).toString("base64");
  return `${head}\r\n${proxy.password ? `Proxy-Authorization: Basic ${login}\r\n` : ""}\r\n${body}`;
}

// Gives "direct", "tunnel", or the reason for a refusal.
function ask(question, onAnswer) {
  const [body, link] = [JSON.stringify({ ...question, guard: RETRYTRAP_GUARD, no_proxy }), new net.Socket()];
  let answer = "";
  link.on("data", (data) => (answer += data));
  link.on("end", () => onAnswer(answer.split("\r\n\r\n")[1] || "retrytrap did not answer"));
  link.on("error", (error) => onAnswer(error.code === "ECONNREFUSED" ? "direct" : error.message)); // `serve` has ended
  connectDirectly.call(link, { host: normalise(proxy.hostname), port: proxy.port });
  link.write(requestTo(`POST http://retrytrap.invalid/ HTTP/1.0\r\nContent-Length: ${Buffer.byteLength(body)}`, body));
}

function refusal(reason) {
  return Object.assign(new Error(reason), { code: "ECONNREFUSED", syscall: "connect" });
}

function isCalledByMailer() {
  return /[\\/](nodemailer|emailjs)[\\/]/.test(new Error().stack);
}

function guardConnection(socket, options, isHttp, { direct, tunnel }) {
  const [name, port] = [normalise(options.host), Number(options.port)];
  const isOurs = ourPorts.includes(port) && [normalise(proxy.hostname), "127.0.0.1", "localhost"].includes(name);
  if (!RETRYTRAP_GUARD || isOurs) return direct();
  const sites = RETRYTRAP_SITES && require("./sites.cjs");
  const site = sites && sites.currentSite();
  const protocol = isHttp ? "http" : isCalledByMailer() ? (socket.encrypted ? "smtps" : "smtp") : "";
  if (sites && protocol.startsWith("smtp")) sites.report(site, "POST", "/mail", "");

  const decide = (question, lookupError) =>
    ask({ ...question, protocol, line: site ? site.line.split("\t")[0] : "" }, (way) => {
      if (socket.destroyed) return;
      if (way === "tunnel") tunnel();
      else if (way === "direct" && !lookupError) direct();
      else socket.destroy(lookupError || refusal(way));
    });
  if (socket.destroyed) socket._undestroy(); // it is being used again
  socket.connecting = true; // so that writes wait
  if (options.path) {
    const address = options.path[0] === "\0" ? `@${options.path.slice(1)}` : path.resolve(options.path);
    decide({ network: "unix", address });
  } else {
    (options.lookup || lookupDirectly)(name, { all: true }, (error, found) => {
      const all = error ? [{ address: "" }] : Array.isArray(found) ? found : [{ address: found }];
      decide({ network: "tcp", name, port, address: (all.find((each) => each.family === 4) || all[0]).address }, error);
    });
  }
  return socket;
}

// A mailer looks its server up before it connects. With no network, we can still take the mail.
function lookup(name, ...rest) {
  if (!isCalledByMailer()) return lookupDirectly(name, ...rest);
  const onFound = rest.pop();
  return lookupDirectly(name, ...rest, (error, ...found) => {
    if (!error) return onFound(error, ...found);
    const address = `127.83.84.${(unresolved.size % 254) + 1}`;
    unresolved.set(address, normalise(name));
    return rest[0] && rest[0].all ? onFound(null, [{ address, family: 4 }]) : onFound(null, address, 4);
  });
}

// Where the kernel does not guard them, children may run only if they get a shim too. Spawning cannot wait for
// the event loop, so the question is put by a separate process.
function guardPrograms() {
  const children = require("child_process");
  const { spawnSync } = children;
  const { spawn } = children.ChildProcess.prototype;
  const check = (command, env) => {
    const options = { env: { RETRYTRAP_PROXY }, input: JSON.stringify({ network: "program", command, env }) };
    const way = String(spawnSync(process.execPath, [__filename], options).stdout);
    if (way !== "direct") throw refusal(way);
  };
  children.ChildProcess.prototype.spawn = function (options) {
    const pairs = options.envPairs.map((pair) => pair.split(/=(.*)/s));
    check([options.file, ...options.args.slice(1)], Object.fromEntries(pairs));
    return spawn.call(this, options);
  };
  for (const name of ["spawnSync", "execFileSync", "execSync"]) {
    const run = children[name];
    children[name] = (file, ...rest) => {
      const words = [file, ...(rest.find(Array.isArray) || [])].map(String);
      const { env, shell } = rest.find((each) => each && typeof each === "object" && !Array.isArray(each)) || {};
      const variables = Object.entries(env || process.env).map(([key, value]) => [key, String(value)]);
      check(shell || name === "execSync" ? ["sh", "-c", words.join(" ")] : words, Object.fromEntries(variables));
      return run(file, ...rest);
    };
  }
}

if (require.main === module) {
  ask(JSON.parse(require("fs").readFileSync(0, "utf8")), (way) => process.stdout.write(way));
} else if (proxy && RETRYTRAP_GUARD) {
  dns.lookup = Object.defineProperties(lookup, Object.getOwnPropertyDescriptors(lookupDirectly));
  if (RETRYTRAP_GUARD === "shims") guardPrograms();
}

module.exports = { connectDirectly, guardConnection, normalise, proxy, requestTo };
