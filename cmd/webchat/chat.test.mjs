// Drives the chat in headless Chromium, against the `refold` that REFOLD names and a mock model.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const local = (name) => fileURLToPath(new URL(name, import.meta.url));
const token = "made-up-Zq8-token";
const root = fs.mkdtempSync(path.join(os.tmpdir(), "refold-webchat-"));
const effects = () => fs.readFileSync(path.join(root, "effects"), "utf8");

/** The model calls the tool that a prompt names, and says any other message back. After hold(), its next reply stops half way. */
const model = {
  requests: [],
  hold() {
    const held = {};
    held.released = new Promise((release) => (held.release = release));
    return (this.held = held);
  },
  server: http.createServer(async (request, response) => {
    if (request.method === "GET") return response.writeHead(404).end();
    const { messages } = await json(request);
    const { held } = model;
    model.held = undefined;
    model.requests.push(JSON.stringify(messages));
    const last = messages.at(-1);
    const call = last.role === "user" && /^(\w+) (\{.*\})$/.exec(last.content);
    const send = (delta, finish_reason) => response.write(`data: ${JSON.stringify({ choices: [{ delta, finish_reason }] })}\n\n`);
    response.setHeader("content-type", "text/event-stream");
    if (held) held.response = response;
    send({ content: call ? "One" : "You said:" });
    await held?.released;
    send({ content: call ? " moment." : ` ${last.content}` });
    send(call ? { tool_calls: [{ index: 0, id: "call00001", function: { name: call[1], arguments: call[2] } }] } : {}, call ? "tool_calls" : "stop");
    response.end("data: [DONE]\n\n");
  }),
};

/** Starts a program, and returns the first address that it prints. */
async function start(program, args, env, output) {
  const child = spawn(program, args, { cwd: root, env: { PATH: process.env.PATH, HOME: root, REFOLD_HTTP_TOKEN: token, ...env } });
  const exited = once(child, "exit");
  let said = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (said += text));
  const url = await new Promise((resolve, reject) => {
    createInterface({ input: child[output] }).on("line", (line) => /http:\/\/127\S+/.test(line) && resolve(/http:[^\s"]+/.exec(line)[0]));
    exited.then(([status]) => reject(new Error(`${program} exited with ${status}: ${said}`)));
  });
  return { url, kill: () => (child.kill("SIGKILL"), exited) };
}

function startRefold(address) {
  const env = { REFOLD_LOG_LEVEL: "info", REFOLD_BASE_URL: `http://127.0.0.1:${model.server.address().port}/v1`, REFOLD_MODEL: "small", REFOLD_MCP_CONFIG: "mcp.json" };
  return start(process.env.REFOLD, ["serve", "--listen", address, "--allow", "shop__refund"], env, "stderr");
}

let refold, site, browser;

before(async () => {
  const shop = { command: process.execPath, args: [local("../refold/testdata/agui/tool.mjs")], env: { EFFECTS: path.join(root, "effects") } };
  fs.writeFileSync(path.join(root, "mcp.json"), JSON.stringify({ mcpServers: { shop, bank: shop } }));
  await once(model.server.listen(0, "127.0.0.1"), "listening");
  refold = await startRefold("http://127.0.0.1:0");
  site = await start(process.execPath, [local("server.mjs")], { REFOLD_URL: refold.url, PORT: "0" }, "stdout");
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath });
});

after(async () => {
  await Promise.all([browser?.close(), site?.kill(), refold?.kill()]);
  model.server.closeAllConnections();
  model.server.close();
  fs.rmSync(root, { recursive: true });
});

/** Opens a new thread. */
async function open(t) {
  fs.writeFileSync(path.join(root, "effects"), "");
  model.requests = [];
  const page = await browser.newPage();
  t.after(() => page.close());
  page.setDefaultTimeout(60_000);
  await page.route((url) => url.origin !== site.url, (route) => route.abort());
  const connected = page.waitForResponse(/\/connect$/);
  await page.goto(`${site.url}/#${randomUUID()}`);
  await connected;

  const messages = '[data-testid="copilot-user-message"], [data-testid="copilot-assistant-message"]';
  const button = page.getByTestId("copilot-send-button");
  const idle = () => button.and(page.locator(":disabled")).waitFor();
  return {
    page, idle,
    stop: () => button.click(),
    async say(text) {
      await idle();
      await page.getByTestId("copilot-chat-textarea").fill(text);
      await button.click();
    },
    /** Waits until the chat has exactly these messages. */
    async shows(...wanted) {
      const read = (selector) => [...document.querySelectorAll(selector)].map((m) => m.innerText.trim()).filter(Boolean);
      await page.waitForFunction(`JSON.stringify((${read})(${JSON.stringify(messages)})) === ${JSON.stringify(JSON.stringify(wanted))}`).catch(() => {});
      assert.deepEqual(await page.evaluate(read, messages), wanted);
    },
  };
}

test("the docs quote the runner", () => {
  const read = (name) => fs.readFileSync(local(name), "utf8").replace(/\s+/g, " ");
  assert.ok(read("runner.mjs").includes(/```js (\/\/ A reload.*?)```/.exec(read("../../docs/agui.md"))[1]));
});

test("an answer streams", async (t) => {
  const chat = await open(t);
  const held = model.hold();
  await chat.say("hello");
  await chat.shows("hello", "You said:");
  held.release();
  await chat.shows("hello", "You said: hello");
});

test("stop ends the turn before its tool runs", async (t) => {
  const chat = await open(t);
  const held = model.hold();
  await chat.say('shop__refund {"cents":900}');
  await chat.shows('shop__refund {"cents":900}', "One");
  await chat.stop();
  if (!held.response.destroyed) await once(held.response, "close", { signal: AbortSignal.timeout(60_000) });
  held.release();
  await chat.say('shop__refund {"cents":5}');
  await chat.shows('shop__refund {"cents":900}', "One", 'shop__refund {"cents":5}', "One moment.", "You said: refunded");
  assert.equal(effects(), '{"cents":5}\n');
});

test("a reload during a stream shows the history, and the rest of the answer", async (t) => {
  const chat = await open(t);
  await chat.say("one");
  await chat.shows("one", "You said: one");
  const held = model.hold();
  await chat.say("two");
  await chat.shows("one", "You said: one", "two", "You said:");
  await chat.page.reload();
  await chat.shows("one", "You said: one", "two", "You said:");
  held.release();
  await chat.shows("one", "You said: one", "two", "You said: two");
  assert.equal(model.requests.length, 2);
});

test("a reload during an approval asks again", async (t) => {
  const chat = await open(t);
  await chat.say('bank__refund {"cents":900}');
  const approve = chat.page.getByRole("button", { name: "Approve" });
  await approve.waitFor();
  await chat.page.reload();
  await approve.waitFor();
  assert.equal(effects(), "");
  await approve.click();
  await chat.shows('bank__refund {"cents":900}', "One moment.", "You said: refunded");
  assert.equal(effects(), '{"cents":900}\n');
});

test("an edit takes the old message from the model and the page, and a regeneration asks again", async (t) => {
  const chat = await open(t);
  await chat.say("card 4111");
  await chat.shows("card 4111", "You said: card 4111");
  await chat.idle();
  chat.page.once("dialog", (dialog) => dialog.accept("no card"));
  await chat.page.getByTestId("copilot-user-message").hover();
  await chat.page.getByTestId("copilot-edit-button").click();
  await chat.shows("no card", "You said: no card");
  assert.doesNotMatch(model.requests.at(-1), /4111/);

  await chat.page.reload();
  await chat.shows("no card", "You said: no card");
  await chat.idle();
  const held = model.hold();
  await chat.page.getByTestId("copilot-assistant-message").hover();
  await chat.page.getByTestId("copilot-regenerate-button").click();
  await chat.shows("no card", "You said:");
  held.release();
  await chat.shows("no card", "You said: no card");
  assert.equal(model.requests[2], model.requests[1]);
});

test("the page's own tool runs in the page, and its context reaches the model", async (t) => {
  const chat = await open(t);
  await chat.say('set_title {"title":"Orders"}');
  await chat.shows('set_title {"title":"Orders"}', "One moment.", "You said: The title is set.");
  assert.equal(await chat.page.getByRole("heading").innerText(), "Orders");
  assert.match(model.requests[0], /The page's title.*Refold chat/);
});

test("an answer that a killed server cut is given once by the next", async (t) => {
  const chat = await open(t);
  model.hold();
  await chat.say("hello");
  await chat.shows("hello", "You said:");
  await refold.kill();
  refold = await startRefold(new URL(refold.url).origin);
  await chat.page.getByRole("button", { name: "Reconnect" }).click();
  await chat.shows("hello", "You said: hello");
  assert.equal(model.requests.length, 2);
});
