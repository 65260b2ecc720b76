// A real `refold serve` and `refold ui` on one data directory, with a scripted model, a shop's tools and headless Chromium.
import { execFile, execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const token = "made-up-Zq8-token";

/** Polls until check returns something, which it then returns. */
export async function eventually(check) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(50)) {
    const value = await check();
    if (value) return value;
  }
  throw new Error(`this never held: ${check}`);
}

/** paceMs is how long the model and the tools take. */
export async function startWorld({ paceMs = 0 } = {}) {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), "refold-inspector-"));
  const shop = { command: process.execPath, args: [fileURLToPath(new URL("shop.mjs", import.meta.url))], env: { EFFECTS: path.join(root, "effects"), PACE_MS: `${paceMs / 2}` } };
  fs.writeFileSync(path.join(root, "mcp.json"), JSON.stringify({ mcpServers: { shop } }));
  fs.writeFileSync(path.join(root, "instructions"), "You help a shop's customers. Look an order up before you refund it.");
  fs.writeFileSync(shop.env.EFFECTS, "");

  // Each prompt has a list of replies. One may {say}, {call, args}, pause {until} a promise and {then} say more, or fail with a {status}.
  const scripts = new Map();
  const model = http.createServer(async (request, response) => {
    if (request.method === "GET") return response.writeHead(404).end();
    const body = await json(request);
    const at = body.messages.findLastIndex((m) => m.role === "user" && scripts.has(m.content));
    const reply = scripts.get(body.messages[at]?.content)?.[body.messages.slice(at).filter((m) => m.role === "assistant").length] ?? { say: "Done." };
    if (reply.status) return response.writeHead(reply.status, reply.headers).end(JSON.stringify({ error: { message: reply.say } }));
    const send = (delta, finish_reason, usage) => response.write(`data: ${JSON.stringify({ choices: [{ delta, finish_reason }], usage })}\n\n`);
    response.setHeader("content-type", "text/event-stream");
    await sleep(paceMs / 2);
    if (reply.say) send({ content: reply.say });
    await Promise.all([reply.until, sleep(paceMs / 2)]);
    if (reply.then) send({ content: reply.then });
    const call = { index: 0, id: `call${randomUUID().slice(0, 5)}`, function: { name: reply.call, arguments: JSON.stringify(reply.args) } };
    const tokens = (value) => Math.ceil(JSON.stringify(value).length / 4);
    send(reply.call ? { tool_calls: [call] } : {}, reply.call ? "tool_calls" : "stop", { prompt_tokens: tokens(body), completion_tokens: tokens(reply) });
    response.end("data: [DONE]\n\n");
  });
  await once(model.listen(0, "127.0.0.1"), "listening");

  const env = { PATH: process.env.PATH, HOME: root, REFOLD_DATA_DIR: path.join(root, "data"), REFOLD_HTTP_TOKEN: token, REFOLD_LOG_LEVEL: "info" };
  const running = new Set();
  process.on("exit", () => running.forEach((program) => program.kill()));
  /** Starts refold, and returns once it has printed an address that matches each pattern. */
  async function start(args, ...patterns) {
    const child = spawn(process.env.REFOLD, args, { cwd: root, env });
    const exited = once(child, "exit");
    const program = { kill: () => (running.delete(program), child.kill("SIGKILL"), exited) };
    running.add(program);
    const lines = [];
    for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", (line) => lines.push(line));
    program.urls = await eventually(() => {
      if (child.exitCode !== null) throw new Error(`refold exited: ${lines.join("\n")}`);
      const urls = patterns.map((pattern) => pattern.exec(lines.join("\n"))?.[0]);
      return urls.every(Boolean) && urls;
    });
    return program;
  }
  const [agui, link] = [/http:\S+\/agui/, /http:\S+token=\w+/];
  const serveArgs = [
    "serve", "--listen", "http://127.0.0.1:0", "--base-url", `http://127.0.0.1:${model.address().port}/v1`, "--model", "scripted",
    "--mcp-config", "mcp.json", "--instructions", "instructions", "--allow", "shop__lookup", "--label-header", "tenant=X-Tenant",
  ];
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath });

  const world = {
    browser,
    effects: () => fs.readFileSync(shop.env.EFFECTS, "utf8").split("\n").filter(Boolean).map((line) => JSON.parse(line)),
    refold: async (...args) => (await promisify(execFile)(process.env.REFOLD, args, { cwd: root, env })).stdout,
    serve: async () => (world.host = await start([...serveArgs, "--pool", "support"], agui)),
    serveEphemeral: () => start([...serveArgs, "--no-session-log", "--ui-addr", "0"], agui, link),
    ui: (...flags) => start(["ui", "--listen", "http://127.0.0.1:0", ...flags], link),
    /** Sends a prompt, and returns once its turn has been admitted. */
    async prompt(text, replies, { tenant = "north", thread = randomUUID(), host = world.host } = {}) {
      scripts.set(text, replies);
      const response = await fetch(host.urls[0], {
        method: "POST", headers: { authorization: `Bearer ${token}`, "content-type": "application/json", "x-tenant": tenant },
        body: JSON.stringify({ threadId: thread, runId: randomUUID(), messages: [{ id: randomUUID(), role: "user", content: text }] }),
      });
      if (!response.ok) throw new Error(await response.text());
      response.text().catch(() => {}); // A kill cuts it.
    },
    async close() {
      await Promise.all([browser.close(), ...[...running].map((program) => program.kill())]);
      model.closeAllConnections();
      model.close();
      fs.rmSync(root, { recursive: true });
    },
  };
  await world.serve();
  return world;
}
