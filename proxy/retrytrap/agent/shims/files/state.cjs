// Watches the files in which a Node agent keeps its state, as retrytrap_state.py does for Python. It changes no file.
"use strict";

const fs = require("fs");
const { syncBuiltinESMExports } = require("module");
const path = require("path");
const { fileURLToPath } = require("url");

const { RETRYTRAP_BOARD, RETRYTRAP_CLOCK, RETRYTRAP_LOCKSTEP, RETRYTRAP_STATE_DIR } = process.env;
const clock = RETRYTRAP_CLOCK && require("./clock.cjs");
// Code, caches and the system hold no state of the agent's.
const NOT_STATE = /^\/(dev|proc|sys|etc)\/|\/(node_modules|\.cache|\.npm|Library\/Caches|tsx-\w+)\/|\.([cm]?[jt]sx?|map)$/;
const [MOST_FILES, MOST_TURNS] = [5000, 200];
const { statSync, writeSync } = fs;
const toldFile = fs.openSync(path.join(RETRYTRAP_BOARD, "told"), "a");
const told = new Set();
let [hasRead, turns] = [false, 0];

function stateAt(name) {
  if (!(typeof name === "string" || name instanceof URL)) return "";
  const full = path.resolve(name instanceof URL ? fileURLToPath(name) : name);
  return NOT_STATE.test(full) || [RETRYTRAP_BOARD, __dirname].some((ours) => full.startsWith(ours)) ? "" : full;
}

function use(how, name) {
  const full = stateAt(name);
  if (!full) return;
  if (how === "write" && hasRead && RETRYTRAP_LOCKSTEP && turns < MOST_TURNS) turns += clock.takeTurn() ? 1 : MOST_TURNS;
  hasRead = how !== "write";
  if (full.startsWith(RETRYTRAP_STATE_DIR) || told.has(how + full) || told.size >= MOST_FILES) return;
  told.add(how + full);
  const { mtimeNs = 0, size = 0 } = statSync(full, { bigint: true, throwIfNoEntry: false }) || {};
  writeSync(toldFile, `${how}\t${mtimeNs}\t${size}\t${full}\0`);
}

// It takes the flags as `open` does, or the options of `writeFile`.
function opening(usual) {
  return (name, ...rest) => {
    const given = usual === "r" ? rest[0] : rest[1]?.flag;
    const flags = typeof given === "number" ? (given & 3 ? "r+" : "r") : typeof given === "string" ? given : usual;
    if (flags[0] !== "r" || flags.includes("+")) use("write", name);
    if (/^r|x|^a.*\+/.test(flags)) use(flags.includes("+") && !flags.includes("x") ? "update" : "read", name);
  };
}

const [look, read, change] = ["look", "read", "write"].map((how) => (name) => use(how, name));
const WATCHERS = {
  ...{ exists: look, access: look, stat: look, lstat: look, readFile: read, readdir: look },
  ...{ open: opening("r"), writeFile: opening("w"), appendFile: opening("a") },
  ...{ mkdir: change, unlink: change, rm: change, utimes: change },
  ...Object.fromEntries(["rename", "link", "symlink", "copyFile"].map((name) => [name, (_, to) => change(to)])),
};

function watch(owner, name, watcher) {
  const original = owner[name];
  if (!original) return;
  const retime = clock && /^l?stat/.test(name) && clock.withRunTimes;
  owner[name] = new Proxy(original, {
    apply(target, self, args) {
      try {
        watcher(...args);
      } catch {} // none of our errors may reach the agent
      const last = args[args.length - 1];
      if (retime && typeof last === "function") args[args.length - 1] = (error, status) => last(error, retime(status));
      const result = Reflect.apply(target, self, args);
      return !retime ? result : result instanceof Promise ? result.then(retime) : retime(result);
    },
  });
}

for (const [name, watcher] of Object.entries(WATCHERS)) {
  watch(fs, name, watcher);
  watch(fs, `${name}Sync`, watcher);
  watch(fs.promises, name, watcher);
}
syncBuiltinESMExports();
