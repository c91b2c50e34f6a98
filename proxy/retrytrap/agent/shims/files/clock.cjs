// Puts a Node agent on the run's clock, and tells retrytrap what it waits for. agent/board.py describes the files.
//
// Timers keep running in real time, and one is fired early when the clock has skipped past its end. They are found
// through async_hooks, which unlike a library of fake timers also shows those of sockets, fetch and AbortSignal.
"use strict";

const hooks = require("async_hooks");
const fs = require("fs");
const { Socket } = require("net");
const path = require("path");
const { performance } = require("perf_hooks");

const folder = process.env.RETRYTRAP_CLOCK;
const [SHIFT, SKIPPED, QUESTION, TURN] = [0, 1, 2, 3];
const [SLICE_MS, UNDICI_TICK_MS, MOST_TICKS] = [10, 499, 2000];
const { openSync, readFileSync, readSync, writeSync } = fs;
const clockFile = openSync(path.join(folder, "clock"), "r");
const waitsFile = openSync(path.join(folder, `${process.pid}.waits`), "w");
const numbers = new Float64Array(4);
const RealDate = Date;

function clock() {
  readSync(clockFile, numbers, 0, numbers.byteLength, 0);
  return numbers;
}

const skipped = () => clock()[SKIPPED] * 1000;
const ahead = () => skipped() + numbers[SHIFT] * 1000;
const realNow = Date.now;
const now = () => Math.floor(realNow() + ahead());

function show(end, answer) {
  writeSync(waitsFile, new Float64Array([process.pid, end, answer]), 0, 24, 0);
}

// What the time is.

RealDate.now = now;
globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
  construct: (target, args, subclass) => Reflect.construct(target, args.length ? args : [now()], subclass),
  apply: () => new RealDate(now()).toString(),
});

const realPerformanceNow = performance.now.bind(performance);
performance.now = () => realPerformanceNow() + skipped();

const realBigint = process.hrtime.bigint;
const bigint = () => realBigint() + BigInt(Math.round(skipped() * 1e6));
process.hrtime = Object.assign(
  ([seconds, nanoseconds] = [0, 0]) => {
    const passed = bigint() - BigInt(seconds) * 1000000000n - BigInt(nanoseconds);
    return [Number(passed / 1000000000n), Number(passed % 1000000000n)];
  },
  { bigint },
);

// Gives a file the time that the run's clock showed when it was changed, since a lease may be its age.
function withRunTimes(status) {
  if (typeof status?.mtimeMs !== "number" || !ahead() || status.mtimeMs > realNow() + 1) return status;
  const skips = new Float64Array(new Uint8Array(readFileSync(path.join(folder, "skips"))).buffer);
  let offset = 0;
  for (let at = 0; at < skips.length && skips[at] * 1000 <= status.mtimeMs; at += 2) offset = skips[at + 1] * 1000;
  for (const name of ["mtime", "ctime"]) status[name] = new RealDate((status[`${name}Ms`] += offset));
  return status;
}

// Waits.

const timers = new Map(); // each with when it was last started, and how much had been skipped by then
let shown = { end: NaN, answer: NaN };
let hasWorked = false; // whether input, output or `setImmediate` has run a callback since the last tick

function tick() {
  const [passed, question] = [skipped(), numbers[QUESTION]];
  let [soonest, starts] = [Infinity, 0];
  for (const [timer, seen] of timers) {
    if (timer._destroyed) {
      timers.delete(timer);
      continue;
    }
    if (seen.start !== timer._idleStart) {
      // It is new, or was refreshed since the last tick.
      Object.assign(seen, { start: timer._idleStart, skipped: seen.start === undefined ? seen.skipped : passed });
    }
    const left = timer._idleStart + timer._idleTimeout - ticker._idleStart - (passed - seen.skipped);
    if (left <= 0 && passed > seen.skipped) {
      const length = timer._idleTimeout;
      // The time-outs of fetch count the ticks of one timer, so it is owed those that were skipped.
      const owed = timer._onTimeout?.name === "onTick" && length === UNDICI_TICK_MS ? -left / length : 0;
      for (let count = 1; count < Math.min(owed, MOST_TICKS); count++) timer._onTimeout();
      timer._idleTimeout = 1;
      timer.refresh();
      timer._idleTimeout = length;
    }
    [soonest, starts] = [Math.min(soonest, left), starts + timer._idleStart];
  }
  // The end is shown again only if a timer has changed, since retrytrap takes a new one for a sign of work.
  const state = `${passed} ${starts}`;
  const end = state === shown.state ? shown.end : (now() + soonest) / 1000;
  // The event loop has found no input between two ticks. A look-up or a file's read ends in real time.
  const isIdle = question === shown.question && !hasWorked && !process._getActiveRequests().length;
  [shown, hasWorked] = [{ state, end, question }, false];
  show(end, isIdle ? question : -1);
}

const ticker = setInterval(tick, SLICE_MS).unref();
hooks
  .createHook({
    init: (id, type, trigger, timer) => type === "Timeout" && timers.set(timer, { skipped: skipped() }),
    before() {
      const resource = hooks.executionAsyncResource();
      if (resource.getAsyncId || resource._onImmediate) hasWorked = true;
    },
  })
  .enable();
show(Infinity, -1);

// Nagle's algorithm can hold a request in the kernel while the event loop is idle, and the clock would skip.
const write = Socket.prototype.write;
Socket.prototype.write = function (...args) {
  this.setNoDelay();
  return write.apply(this, args);
};

// Waits until the other copies can go no further. Returns false if they never came to rest.
function takeTurn() {
  const [ticket, patience, never] = [-realNow() / 1000 - process.pid / 1e10, realNow() + 10000, new SharedArrayBuffer(4)];
  while (clock()[TURN] !== ticket && realNow() < patience) {
    show(ticket, numbers[QUESTION]);
    Atomics.wait(new Int32Array(never), 0, 0, SLICE_MS / 2);
  }
  show(Infinity, -1);
  return realNow() < patience;
}

module.exports = { takeTurn, withRunTimes };
