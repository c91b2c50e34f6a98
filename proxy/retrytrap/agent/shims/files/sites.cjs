// Tells retrytrap which line of the user's code makes each request. pipeline/sites.py describes the file.
//
// A client sends long after that line has left the stack. So the line is noted whenever the user's code starts
// asynchronous work, and is handed on to all that follows from that work. No request is changed.
"use strict";

const hooks = require("async_hooks");
const crypto = require("crypto");
const diagnostics = require("diagnostics_channel");
const fs = require("fs");
const http = require("http");
const path = require("path");
const { fileURLToPath } = require("url");

const file = process.env.RETRYTRAP_SITES;
const start = process.cwd() + path.sep;
const MOST_LINES = 6;
const sites = new WeakMap(); // of each promise, timer and request

// To read a stack takes some 20 µs, so a program that makes very many promises goes without some lines.
const MOST_STACKS = 20000;
const STACKS_PER_MS = 5;
let allowance = MOST_STACKS;
let countedAt = 0;
let latest = { number: 0 };

function mayReadStack() {
  const now = process.uptime() * 1000;
  allowance = Math.min(allowance + (now - countedAt) * STACKS_PER_MS, MOST_STACKS);
  countedAt = now;
  return allowance >= 1 && allowance-- > 0;
}

const { readFileSync } = fs;
const sources = new Map();

function textOf(source, number) {
  if (!sources.has(source)) {
    sources.set(source, []);
    safely(() => sources.set(source, readFileSync(source, "utf8").split("\n")))();
  }
  return (sources.get(source)[number - 1] || "").trim();
}

// The innermost line of the user's with its callers, and their text.
function usersLine() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const holder = {};
  try {
    Object.assign(Error, { prepareStackTrace: (_, frames) => frames, stackTraceLimit: 200 });
    Error.captureStackTrace(holder);
    const lines = [];
    let code = "";
    for (const frame of holder.stack) {
      // What only awaits this work did not start it.
      if (lines.length === MOST_LINES || (frame.isAsync() && !lines.length)) break;
      const name = frame.getFileName() || "";
      const source = name.startsWith("file:") ? fileURLToPath(name) : name;
      if (path.isAbsolute(source) && !source.includes("node_modules") && path.dirname(source) !== __dirname) {
        const shown = source.startsWith(start) ? source.slice(start.length) : path.basename(source);
        lines.push(`${shown}:${frame.getLineNumber()}`);
        code += textOf(source, frame.getLineNumber()).slice(0, 1000);
      }
    }
    return [lines.join("\t"), code];
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

// One call from a line of the user's into a library.
function currentSite() {
  if (!mayReadStack()) return undefined;
  const [[line, code], tick] = [usersLine(), hooks.executionAsyncId()];
  if (!line) return sites.get(hooks.executionAsyncResource());
  if (latest.line !== line || latest.tick !== tick) latest = { line, code, tick, number: latest.number + 1 };
  return latest;
}

function report(site, method, target, head) {
  const name = `${method} ${target.split("?")[0].split("/").pop()}`;
  const key = (/^idempotency-key: *(.*?) *\r?$/im.exec(head) || [])[1] || "";
  const digest = (text, length) => crypto.createHash("sha256").update(text).digest("hex").slice(0, length);
  const { line, code, number } = site || { line: "", code: "", number: 0 };
  const text = `${digest(`${name} ${key}`, 16)} ${process.pid}-${number} ${digest(code, 8)} ${line.replace(/\n/g, " ")}\n`;
  fs.writeFileSync(file, text, { flag: fs.constants.O_WRONLY | fs.constants.O_APPEND });
}

// None of our errors may reach the agent.
function safely(work) {
  return (...args) => {
    try {
      work(...args);
    } catch {}
  };
}

const remember = safely((resource) => sites.set(resource, currentSite()));
const reportHttp = safely((request) =>
  report(sites.get(request) || currentSite(), request.method, request.path, request._header),
);
const reportUndici = safely(({ request: { method, path, headers } }) => {
  const head = Array.isArray(headers) ? headers.map((part, at) => part + (at % 2 ? "\n" : ": ")).join("") : headers;
  report(currentSite(), method, path, head);
});

const { addRequest } = http.Agent.prototype;
const { _storeHeader } = http.ClientRequest.prototype;
http.Agent.prototype.addRequest = function (request, ...rest) {
  remember(request);
  return addRequest.call(this, request, ...rest);
};
http.ClientRequest.prototype._storeHeader = function (...args) {
  const result = _storeHeader.apply(this, args);
  reportHttp(this);
  return result;
};
const undiciRequests = diagnostics.channel("undici:request:create");
undiciRequests.subscribe(reportUndici);
hooks.createHook({ init: (id, type, trigger, resource) => remember(resource) }).enable();

// A channel that nothing holds is collected, with its subscribers.
module.exports = { currentSite, report: safely(report), undiciRequests };
