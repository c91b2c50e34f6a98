// Waits in each way that Node has, and reads each of its clocks: node waits.mjs NAME. It prints JSON.
import { once } from "node:events";
import { statSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const LONG = 600_000;
const state = process.env.RETRYTRAP_STATE_DIR;

async function refund() {
  const body = new URLSearchParams({ charge: "ch_test_200", amount: 1 });
  const headers = { Authorization: "Bearer sk_test_1" };
  return (await fetch("https://api.stripe.com/v1/refunds", { method: "POST", body, headers })).json();
}

const WAITS = {
  timeout: (done) => setTimeout(done, LONG),
  promise: (done) => sleep(LONG).then(done),
  interval(done, ticks = 0) {
    const timer = setInterval(() => ++ticks === 3 && done(clearInterval(timer)), LONG / 3);
  },
  signal: (done) => (globalThis.kept = AbortSignal.timeout(LONG)).addEventListener("abort", done),
  socket(done) {
    const server = createServer().listen(0, "127.0.0.1", () => connect(server.address().port, "127.0.0.1").setTimeout(LONG, done));
  },
};

const PROGRAMS = {
  async waits() {
    const took = {};
    createServer().listen(0, "127.0.0.1"); // keeps Node alive for timers that do not
    for (const [name, wait] of Object.entries(WAITS)) {
      const began = performance.now();
      await new Promise((done) => wait(done));
      took[name] = (performance.now() - began) / 1000;
    }
    await refund();
    return took;
  },
  async in_pieces() {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const ends = [connect(server.address().port, "127.0.0.1"), ...(await once(server, "connection"))];
    const began = performance.now();
    setTimeout(() => {}, LONG);
    for (let turn = 0; turn < 2000; turn++) {
      const [sender, receiver] = ends.reverse();
      sender.write("h", () => sender.write("b"));
      await new Promise((done) => receiver.removeAllListeners("data").on("data", (data) => data.includes("b") && done()));
    }
    await refund();
    return (performance.now() - began) / 1000;
  },
  async clocks() {
    const began = [Date.now(), process.hrtime()];
    writeFileSync(`${state}/before`, "");
    await sleep(3 * 3600_000);
    writeFileSync(`${state}/after`, "");
    return {
      now: Date.now() / 1000,
      date: new Date() instanceof Date && new Date(5).getTime() === 5 ? new Date().getTime() / 1000 : 0,
      hrtime: began[0] / 1000 + process.hrtime(began[1])[0],
      "old file": statSync(`${state}/before`).mtimeMs / 1000 + 3 * 3600,
      "new file": statSync(`${state}/after`).mtime.getTime() / 1000,
      twin: (await refund()).created,
    };
  },
};

console.log(JSON.stringify(await PROGRAMS[process.argv[2]]()));
process.exit(0);
