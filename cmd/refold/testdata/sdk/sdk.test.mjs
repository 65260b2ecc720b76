// Drives the binary at $REFOLD with the official client.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import test from "node:test";
import { createUuidV7Mint, MuseClient, spawnMspConnection } from "@muse-code/sdk";

const clientInfo = { name: "refold_test", version: "1.0.0" };
const say = (text) => ({ input: [{ type: "text", text }] });
const mint = createUuidV7Mint();

function home(t) {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "refold-"));
  t.after(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  return { PATH: process.env.PATH, HOME: dir };
}

/** Spawn options that run a command and resolve `pid`, which the SDK does not tell. */
function reporting(env, ...command) {
  let found;
  const pid = new Promise((resolve) => (found = resolve));
  const args = ["-c", 'echo $$ >&2; exec "$@"', "sh", ...command];
  return { pid, options: { args, env, onStderr: (text) => found(parseInt(text)) } };
}

async function connect(t, env, ...command) {
  const { pid, options } = reporting(env, ...command);
  const client = await MuseClient.spawn({ museBin: "sh", clientInfo, ...options });
  t.after(() => client.close());
  return { client, pid: await pid };
}

async function complete(session, text) {
  const { params } = await (await session.sendUserTurn(say(text))).completed;
  assert.equal(params.terminal, "completed");
}

test("a session survives kill -9", async (t) => {
  const env = home(t);
  const first = await connect(t, env, process.env.REFOLD, "serve");
  const session = await first.client.startSession();
  await complete(session, "before the kill");
  process.kill(first.pid, "SIGKILL");
  await first.client.exit;

  const { client } = await connect(t, env, process.env.REFOLD, "serve");
  const resumed = await client.resumeSession({ sessionId: session.sessionId });
  assert.deepEqual(resumed.opening.result.history.items.map((item) => item.text), ["before the kill", "before the kill"]);
  await complete(resumed, "after it");
  await client.close();
  assert.equal((await client.exit).kind, "cleanShutdown");
});

test("a command retried after a kill gets its first answer and runs once", async (t) => {
  const env = home(t);
  const [sessionId, commandId] = [mint(), mint()];
  const attempt = async (open) => {
    const { pid, options } = reporting(env, process.env.REFOLD, "serve");
    const { connection, exited } = await spawnMspConnection({ command: "sh", ...options }).initialize({ clientInfo });
    await connection.command(open, { sessionId });
    const ack = await connection.command("turn/start", { sessionId, ...say("once") }, { commandId });
    const { events } = await connection.request("view/page", { sessionId, limit: 100 });
    process.kill(await pid, "SIGKILL");
    await exited;
    return { ack, turns: events.filter((e) => e.method === "turn/started").length };
  };
  const first = await attempt("session/start");
  assert.deepEqual([first.turns, await attempt("session/resume")], [1, first]);
});

test("the client knows an ephemeral host, which leaves no file", async (t) => {
  const env = home(t);
  const { client } = await connect(t, env, process.env.REFOLD, "serve", "--no-session-log");
  assert.equal(client.durability.kind, "ephemeral");
  await complete(await client.startSession(), "private");
  await client.close();
  assert.deepEqual(fs.readdirSync(env.HOME), []);
});

test("gap fill ends with the same items as a client that kept up", async (t) => {
  const env = home(t);
  const socket = path.join(env.HOME, "s");
  const host = spawn(process.env.REFOLD, ["serve", "--listen", `unix:${socket}`], { env });
  t.after(() => host.kill("SIGKILL"));
  await once(host.stderr, "data");
  const [fast, slow] = await Promise.all([1, 2].map(() => connect(t, env, process.execPath, "relay.mjs", socket)));
  const leading = await fast.client.startSession();
  const trailing = await slow.client.resumeSession({ sessionId: leading.sessionId });
  let gaps = 0;
  const apply = trailing.apply.bind(trailing);
  trailing.apply = (frame) => ((gaps += frame.method === "view/gap"), apply(frame));

  process.kill(slow.pid, "SIGSTOP");
  try {
    for (let i = 0; i < 12; i++) await complete(leading, `${i}`.padEnd(1 << 20));
  } finally {
    process.kill(slow.pid, "SIGCONT");
  }
  await complete(trailing, "caught up");
  await complete(leading, "last");
  await complete(trailing, "really last");
  const items = (session) => session.fold.items.list().slice(0, 28).map((item) => [item.itemId, item.status, item.text.trim()]);
  assert.ok(gaps > 0);
  assert.equal(items(leading).length, 28);
  assert.deepEqual(items(trailing), items(leading));
});
