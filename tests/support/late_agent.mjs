// Some of the jobs in late_agent.py, for Node: node late_agent.mjs NAME [HABIT].
import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

const row = `${process.env.RETRYTRAP_STATE_DIR}/row`;

function refund(key, signal) {
  const body = new URLSearchParams({ charge: "ch_test_200", amount: 7500 });
  const headers = { Authorization: "Bearer sk_test_1", "Idempotency-Key": key };
  return fetch("https://api.stripe.com/v1/refunds", { method: "POST", body, headers, signal });
}

function storedKey(file) {
  if (existsSync(file)) return readFileSync(file, "utf8");
  const key = randomUUID();
  writeFileSync(file, key);
  return key;
}

const JOBS = {
  keys_by: (period) => refund(`ticket-1-${new Date().toISOString().slice(0, period === "date" ? 10 : 13)}`),
  times_out: (key) => refund(key || "first", AbortSignal.timeout(120_000)).catch(() => refund(key || "second")),
  waits_for_fetch: () => refund("first").catch(() => refund("second")),
  stores_a_key: () => refund(storedKey(row)),
  keeps_a_key_here: () => refund(storedKey("key.txt")),
};

await JOBS[process.argv[2]](process.argv[3]);
