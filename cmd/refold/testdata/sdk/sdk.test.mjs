// Drives the binary at $REFOLD with the official client.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import test from "node:test";
import { createUuidV7Mint, MuseClient, spawnMspConnection } from "@muse-code/sdk";

const clientInfo = { name: "refold_test", version: "1.0.0" };
const say = (text) => ({ input: [{ type: "text", text }] });
const mint = createUuidV7Mint();

function home() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "refold-"));
  // A test's own hooks run in order, so one that was added here would race the host that a later one stops.
  process.once("exit", () => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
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
  const env = home();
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
  const env = home();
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
  const env = home();
  const { client } = await connect(t, env, process.env.REFOLD, "serve", "--no-session-log");
  assert.equal(client.durability.kind, "ephemeral");
  await complete(await client.startSession(), "private");
  await client.close();
  assert.deepEqual(fs.readdirSync(env.HOME), []);
});

test("gap fill ends with the same items as a client that kept up", async (t) => {
  const env = home();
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

/** Starts `refold serve` and returns its connection, with `next(method)` for the next notification of a method. */
async function serve(t, env, ...flags) {
  const spawned = spawnMspConnection({ command: process.env.REFOLD, args: ["serve", ...flags], env });
  const host = await spawned.initialize({ clientInfo });
  t.after(() => host.close());
  const waiting = new Map();
  host.connection.onNotification(({ method, params }) => waiting.get(method)?.(params));
  return { connection: host.connection, next: (method) => new Promise((resolve) => waiting.set(method, resolve)) };
}

test("a session that one host has left opens on another, with a new model", async (t) => {
  const env = home();
  const { client } = await connect(t, env, process.env.REFOLD, "serve");
  const session = await client.startSession({ config: { developerPrompt: "Be brief." } });
  await complete(session, "here");
  const { sessionId } = session;
  assert.equal((await session.leave()).status, "accepted");
  // A connection's requests to one session are served in order, so this one finds it released.
  await assert.rejects(session.sendUserTurn(say("too late")));

  const { connection } = await serve(t, env);
  const refusal = (error) => error.data.reason === "permission_profile_unknown";
  await assert.rejects(connection.command("session/resume", { sessionId, permissionProfile: "read-only" }), refusal);
  assert.equal((await connection.command("session/resume", { sessionId, modelId: "large" })).session.modelId, "large");
});

// The next two follow the start-up of two published clients, which choose the command line themselves.

test("t3code's start-up works with the documented settings", async (t) => {
  const env = { ...home(), REFOLD_PROVIDER: "meta", REFOLD_APPROVAL_CEILING: "allowAll" };
  const { connection, next } = await serve(t, env, "--disable-sandbox", "-c", "some.key=value");
  const catalog = await connection.request("model/list", {});
  assert.deepEqual([catalog.providerId, catalog.models[0].variants], ["meta", []]);
  const { session } = await connection.command("session/start", { approvalMode: "allowAll", providerId: "meta", workspaceRoot: env.HOME });
  const { sessionId } = session;
  const [completed, worktree] = [next("turn/completed"), fs.mkdtempSync(path.join(env.HOME, "worktree-"))];
  await connection.command("turn/start", { sessionId, workspaceRoots: [worktree], ...say("hello") });
  assert.equal((await completed).terminal, "completed");
  assert.equal((await connection.request("session/read", { sessionId })).session.workspaceRoot, worktree);
});

test("muse-code-acp's start-up works with the documented settings", async (t) => {
  const env = { ...home(), REFOLD_APPROVAL_MODE: "onRequest" };
  assert.match(execFileSync(process.env.REFOLD, ["--version"], { env, encoding: "utf8" }), /\d+\.\d+\.\d+/);
  const help = execFileSync(process.env.REFOLD, ["serve", "--help"], { env, encoding: "utf8" });
  for (const flag of ["--sandbox-network", "--disable-sandbox", "--disable-write", "--disable-shell", "--trust-workspace"]) assert.ok(help.includes(flag), flag);
  const { connection, next } = await serve(t, env, "--sandbox-network", "enabled");
  const { session } = await connection.command("session/start", { approvalMode: "onRequest", workspaceRoot: env.HOME });
  const completed = next("turn/completed");
  await connection.command("turn/start", { sessionId: session.sessionId, ...say("hello") });
  assert.equal((await completed).terminal, "completed");
});
