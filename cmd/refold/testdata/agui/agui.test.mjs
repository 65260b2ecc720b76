// Drives `refold serve --listen http://…`, named by REFOLD, with the official client. Each event is checked against the protocol's schema.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { HttpAgent } from "@ag-ui/client";
import { EventSchema, InterruptSchema, MessageSchema } from "@ag-ui/core/schemas";

const headers = { Authorization: "Bearer made-up-Zq8-token" };

/** The model calls the tool that a prompt names, and says any other message back. It stops in the middle of its first "stall", and refuses its first "outage". */
async function answerAsModel(request, response, model) {
  if (request.method === "GET") return response.writeHead(404).end();
  const { messages, tools } = await json(request);
  const last = messages.at(-1);
  model.tools = tools.map((tool) => tool.function);
  const send = (delta, finish_reason) => response.write(`data: ${JSON.stringify({ choices: [{ delta, finish_reason }] })}\n\n`);
  response.setHeader("content-type", "text/event-stream");
  if (last.content === "outage" && !model.refused) {
    model.refused = true;
    return response.writeHead(503, { "content-type": "application/json" }).end('{"error":{"message":"busy"}}');
  }
  if (last.content === "stall" && !model.stalled) {
    model.stalled = true;
    return send({ content: "half" });
  }
  const call = last.role === "user" && /^(\w+) (\{.*\})$/.exec(last.content);
  send({ reasoning_content: "Let me see." });
  send({ content: call ? "One moment." : `<${last.content}>` });
  send(call ? { tool_calls: [{ index: 0, id: "call00001", function: { name: call[1], arguments: call[2] } }] } : {}, call ? "tool_calls" : "stop");
  response.end(`data: ${JSON.stringify({ choices: [], usage: { prompt_tokens: 9, completion_tokens: 1 } })}\n\ndata: [DONE]\n\n`);
}

/** Returns a home folder with a model and an MCP server, and a way to start servers in it. */
async function newSite(t) {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), "refold-agui-"));
  const effects = path.join(root, "effects");
  fs.writeFileSync(effects, "");
  const shop = { command: process.execPath, args: [fileURLToPath(new URL("tool.mjs", import.meta.url))], env: { EFFECTS: effects } };
  fs.writeFileSync(path.join(root, "mcp.json"), JSON.stringify({ mcpServers: { shop } }));
  const model = http.createServer((request, response) => answerAsModel(request, response, model)).listen(0, "127.0.0.1");
  await once(model, "listening");
  const stops = [];
  t.after(async () => {
    await Promise.all(stops.map((stop) => stop("SIGKILL")));
    model.closeAllConnections();
    model.close();
    fs.rmSync(root, { recursive: true });
  });

  async function serve(...flags) {
    const env = {
      PATH: process.env.PATH, HOME: root, REFOLD_HTTP_TOKEN: "made-up-Zq8-token", REFOLD_LOG_LEVEL: "info", REFOLD_LISTEN: "http://127.0.0.1:0",
      REFOLD_BASE_URL: `http://127.0.0.1:${model.address().port}/v1`, REFOLD_MODEL: "small", REFOLD_MCP_CONFIG: "mcp.json",
    };
    const child = spawn(process.env.REFOLD, ["serve", ...flags], { cwd: root, env, stdio: ["ignore", "ignore", "pipe"] });
    const exited = once(child, "exit");
    const stop = (signal) => (child.kill(signal), exited);
    stops.push(stop);
    const url = await new Promise((resolve, reject) => {
      createInterface({ input: child.stderr }).on("line", (line) => /listening/.test(line) && resolve(/http:\S+\/agui/.exec(line)[0]));
      exited.then(([status]) => reject(new Error(`the server exited with ${status}`)));
    });
    return { url, stop };
  }
  return { root, serve, model, effects: () => fs.readFileSync(effects, "utf8") };
}

/** Runs an agent once, and returns its last event. */
async function run(agent, parameters = {}, onEvent = () => {}) {
  const events = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void (events.push(event), onEvent(event)) });
  for (const event of events) EventSchema.parse(event);
  return events.at(-1);
}

function say(agent, content) {
  agent.addMessage({ id: randomUUID(), role: "user", content });
  return agent;
}

async function getThread(server, threadId) {
  const thread = await (await fetch(`${server.url}/${threadId}`, { headers })).json();
  for (const message of thread.messages) MessageSchema.parse(message);
  for (const interrupt of thread.interrupts) InterruptSchema.parse(interrupt);
  return thread;
}

const resolving = (interrupt, payload) => ({ resume: [{ interruptId: interrupt.id, status: "resolved", payload }] });

test("an approval outlives a kill, and a new page answers it with edited arguments", async (t) => {
  const site = await newSite(t);
  const first = await site.serve();
  const before = new HttpAgent({ url: first.url, headers, threadId: "t" });
  const { outcome } = await run(say(before, 'shop__refund {"cents":900}'));
  await first.stop("SIGKILL");

  const next = await site.serve();
  const { messages, interrupts } = await getThread(next, "t");
  assert.deepEqual(interrupts, outcome.interrupts);
  assert.deepEqual(messages, before.messages);
  assert.equal(site.effects(), "");

  const after = new HttpAgent({ url: next.url, headers, threadId: "t", initialMessages: messages });
  assert.equal((await run(after, resolving(interrupts[0], { approved: true, editedArgs: { cents: 5 } }))).outcome.type, "success");
  assert.equal(site.effects(), '{"cents":5}\n');
  assert.match(after.messages.at(-1).content, /refunded>$/);
  assert.deepEqual((await getThread(next, "t")).messages.map(({ id }) => id), after.messages.map(({ id }) => id));
});

test("a run that a kill cut is finished by repeating it", async (t) => {
  const site = await newSite(t);
  const first = await site.serve();
  const request = { threadId: "t", initialMessages: [{ id: "m", role: "user", content: "stall" }], headers };
  const killInTheMiddle = (event) => event.type === "TEXT_MESSAGE_CONTENT" && first.stop("SIGKILL");
  const cut = new HttpAgent({ ...request, url: first.url });
  await assert.rejects(run(cut, {}, killInTheMiddle));
  assert.equal(cut.messages.at(-1).content, "half");
  await first.stop("SIGKILL");

  const next = await site.serve();
  const again = new HttpAgent({ ...request, url: next.url, initialMessages: cut.messages });
  assert.equal((await run(again)).outcome.type, "success");
  const said = again.messages.filter(({ role }) => role === "assistant");
  assert.deepEqual(said.map(({ content }) => content), ["<stall>"]);
  assert.deepEqual((await getThread(next, "t")).messages.map(({ role }) => role), ["user", "reasoning", "assistant"]);
});

test("a stale page ends up with the thread's messages in order, reasoning included", async (t) => {
  const server = await (await newSite(t)).serve();
  const page = (initialMessages) => new HttpAgent({ url: server.url, headers, threadId: "t", initialMessages });
  const first = page();
  await run(say(first, "one"));
  const stale = page(first.messages);
  await run(say(first, "two"));
  await run(page([{ ...first.messages[0], content: "edited" }]));
  await run(say(stale, "three"));
  await run(say(first, "four"));
  assert.deepEqual(first.messages, (await getThread(server, "t")).messages);
  assert.deepEqual(first.messages.filter(({ role }) => role === "user").map(({ content }) => content), ["edited", "three", "four"]);
});

test("a page's tool cannot take the place of the server's, and its call is left to the page", async (t) => {
  const site = await newSite(t);
  const agent = new HttpAgent({ url: (await site.serve()).url, headers });
  const tools = ["paint", "shop__refund"].map((name) => ({ name, description: "The page's." }));
  const [call] = (await run(say(agent, "paint {}"), { tools })).outcome.pendingToolCallIds;
  assert.deepEqual(site.model.tools.filter(({ description }) => description === "The page's.").map(({ name }) => name), ["paint"]);
  agent.addMessage({ id: "result", role: "tool", toolCallId: call, content: "painted" });
  await run(agent, { tools });
  assert.equal(agent.messages.at(-1).content, "<painted>");
  assert.equal((await run(say(agent, "shop__refund {}"), { tools })).outcome.type, "interrupt");
});

test("a wait for the model is a step", async (t) => {
  const site = await newSite(t);
  const agent = new HttpAgent({ url: (await site.serve()).url, headers });
  const steps = [];
  await run(say(agent, "outage"), {}, ({ type, stepName }) => stepName && steps.push(`${type} ${stepName}`));
  assert.deepEqual([steps, agent.messages.at(-1).content], [["STEP_STARTED wait:retry", "STEP_FINISHED wait:retry"], "<outage>"]);
});

test("a proxy's header keeps tenants apart", async (t) => {
  const server = await (await newSite(t)).serve("--label-header", "tenant=x-tenant");
  const as = (...tenants) => [...Object.entries(headers), ...tenants.map((tenant) => ["X-Tenant", tenant])];
  await run(say(new HttpAgent({ url: server.url, headers: Object.fromEntries(as("north")), threadId: "t" }), "hello"));
  const list = async (headers) => {
    const response = await fetch(server.url, { headers });
    return response.ok ? (await response.json()).threads.map(({ threadId }) => threadId) : response.status;
  };
  assert.deepEqual(await Promise.all([as("north"), as("south"), as(), as(""), { "X-Tenant": "north" }].map(list)), [["t"], [], 401, 401, 401]);
});

test("an ephemeral host asks, is refused, goes on, and writes nothing", async (t) => {
  const site = await newSite(t);
  const server = await site.serve("--no-session-log", "--allow-origin", "https://app.example.com");
  const agent = new HttpAgent({ url: server.url, headers: { ...headers, Origin: "https://app.example.com" } });
  await run(say(agent, 'ask_user {"question":"Which?","options":["red"]}'));
  assert.equal(agent.pendingInterrupts[0].message, "Which?");
  await run(agent, resolving(agent.pendingInterrupts[0], { answer: "red" }));
  assert.equal(agent.messages.at(-1).content, "<red>");

  await run(say(agent, "shop__refund {}"));
  await run(say(agent, "never mind"), { resume: [{ interruptId: agent.pendingInterrupts[0].id, status: "cancelled" }] });
  assert.equal(agent.messages.at(-1).content, "<never mind>");

  await server.stop("SIGTERM");
  assert.deepEqual([site.effects(), fs.readdirSync(site.root).sort()], ["", ["effects", "mcp.json"]]);
});

test("a server that cannot listen adopts no turn", async (t) => {
  const site = await newSite(t);
  const first = await site.serve("--pool", "shop");
  const agent = say(new HttpAgent({ url: first.url, headers, threadId: "t" }), "stall");
  await assert.rejects(run(agent, {}, (event) => event.type === "TEXT_MESSAGE_CONTENT" && first.stop("SIGKILL")));
  await first.stop("SIGKILL");

  const bystander = await site.serve();
  const stored = () => fs.readdirSync(site.root, { recursive: true }).map((name) => [name, fs.statSync(path.join(site.root, name)).size]);
  const before = stored();
  await assert.rejects(site.serve("--pool", "shop", "--listen", new URL(bystander.url).origin), /exited with 3/);
  assert.deepEqual(stored(), before);
});
