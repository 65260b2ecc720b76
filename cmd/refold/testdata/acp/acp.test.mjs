// Drives `refold acp`, named by REFOLD, with the official client. All that the binary sends is checked against the protocol's schema.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { Readable, Writable } from "node:stream";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { client, ndJsonStream } from "@agentclientprotocol/sdk";
import Ajv from "ajv/dist/2020.js";

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));
const schema = JSON.parse(fs.readFileSync(beside("node_modules/@agentclientprotocol/sdk/schema/v1/schema.json")));
const validator = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "acp");

/** The model calls the tool that a prompt names, with the arguments that follow the name, and then says the result. */
async function answerAsModel(request, response, offered) {
  if (request.method === "GET") return response.end(JSON.stringify({ data: [{ id: "small", max_model_len: 32000 }, { id: "large" }] }));
  const { messages, tools = [] } = await json(request);
  offered.splice(0, Infinity, ...tools.map((tool) => tool.function.name));
  const last = messages.at(-1);
  const call = last.role === "user" && /(\w+) (\{.*\})$/.exec(last.content);
  const delta = call ? { tool_calls: [{ index: 0, id: "call00001", function: { name: call[1], arguments: call[2] } }] } : { content: `<${last.content}>` };
  const chunks = [{ choices: [{ delta }] }, { choices: [{ delta: {}, finish_reason: call ? "tool_calls" : "stop" }], usage: { prompt_tokens: 9, completion_tokens: 1 } }];
  response.setHeader("content-type", "text/event-stream");
  response.end(chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join("") + "data: [DONE]\n\n");
}

/** Returns a project folder with a model and an editor's MCP server, and a way to run editors in it. */
async function newProject(t) {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), "refold-acp-"));
  const effectsFile = path.join(root, "effects");
  fs.writeFileSync(effectsFile, "");
  const offered = [];
  const model = http.createServer((request, response) => answerAsModel(request, response, offered)).listen(0, "127.0.0.1");
  await once(model, "listening");
  t.after(() => {
    model.closeAllConnections();
    model.close();
    fs.rmSync(root, { recursive: true });
  });
  const shop = { name: "shop", command: process.execPath, args: [beside("tool.mjs")], env: [{ name: "EFFECTS", value: effectsFile }] };
  const flags = ["--base-url", `http://127.0.0.1:${model.address().port}/v1`, "--model", "small"];
  return {
    root, offered, effectsFile,
    opening: { cwd: root, mcpServers: [shop] },
    effects: () => fs.readFileSync(effectsFile, "utf8").split("\n").length - 1,
    edit: (options, use) => editThenKill(root, [...flags, ...(options.flags ?? [])], options, use),
  };
}

/** Runs `use` against a new process, and then kills that with SIGKILL. */
async function editThenKill(root, flags, { capabilities = {}, onPermission, onQuestion }, use) {
  const child = spawn(process.env.REFOLD, ["acp", ...flags], { env: { PATH: process.env.PATH, HOME: root }, stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const updates = [];
  const violations = [];
  const check = (method, suffix, value) => {
    const name = Object.keys(schema.$defs).find((name) => name.endsWith(suffix) && schema.$defs[name]["x-method"] === method);
    if (!validator.validate(`acp#/$defs/${name}`, value)) violations.push(`${method}: ${validator.errorsText()}`);
    return value;
  };
  const editor = client({ name: "test" })
    .onNotification("session/update", ({ params }) => void updates.push(check("session/update", "Notification", params).update))
    .onRequest("session/request_permission", ({ params }) => onPermission(check("session/request_permission", "Request", params)))
    .onRequest("elicitation/create", ({ params }) => onQuestion(check("elicitation/create", "Request", params)));
  try {
    return await editor.connectWith(ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (agent) => {
      const request = async (method, params) => check(method, "Response", await agent.request(method, params));
      const prompt = (sessionId, text) => request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
      const ofKind = (kind) => updates.filter((update) => update.sessionUpdate === kind);
      const said = () => ofKind("agent_message_chunk").map((update) => update.content.text).join("");
      await request("initialize", { protocolVersion: 1, clientCapabilities: capabilities });
      return use({ request, prompt, ofKind, said });
    });
  } finally {
    child.kill("SIGKILL");
    await exited;
    assert.deepEqual(violations, []);
  }
}

const choosing = (kind) => ({ options }) => ({ outcome: { outcome: "selected", optionId: options.find((option) => option.kind === kind).optionId } });
const abandon = (pending) => void pending.catch(() => {});

test("an approval that a kill interrupted is asked again, and its call runs once", async (t) => {
  const project = await newProject(t);
  let noteAsked;
  const asked = new Promise((resolve) => (noteAsked = resolve));
  const neverAnswer = () => new Promise(() => noteAsked());
  const sessionId = await project.edit({ onPermission: neverAnswer }, async ({ request, prompt }) => {
    const { sessionId } = await request("session/new", project.opening);
    abandon(prompt(sessionId, "shop__refund {}"));
    await asked;
    return sessionId;
  });
  assert.equal(project.effects(), 0);

  await project.edit({ onPermission: choosing("allow_once") }, async ({ request, prompt, ofKind, said }) => {
    await request("session/load", { sessionId, ...project.opening });
    assert.equal(ofKind("user_message_chunk")[0].content.text, "shop__refund {}");
    assert.equal((await prompt(sessionId, "next")).stopReason, "end_turn");
    assert.equal(said(), "<refunded><next>");
  });
  assert.equal(project.effects(), 1);
});

test("a call that a kill cut short is shown as failed and does not run again, and its grant then gives way to a warning", async (t) => {
  const project = await newProject(t);
  const sessionId = await project.edit({ onPermission: choosing("allow_always") }, async ({ request, prompt }) => {
    const { sessionId } = await request("session/new", project.opening);
    const watcher = fs.watch(project.effectsFile);
    abandon(prompt(sessionId, 'shop__refund {"hang":true}'));
    await once(watcher, "change");
    watcher.close();
    return sessionId;
  });

  const warnings = [];
  const onPermission = (asked) => {
    warnings.push(asked.toolCall.content[0].content.text);
    return choosing("allow_once")(asked);
  };
  await project.edit({ onPermission }, async ({ request, prompt, ofKind }) => {
    await request("session/load", { sessionId, ...project.opening });
    assert.deepEqual([ofKind("tool_call_update").map((update) => update.status), project.effects()], [["failed"], 1]);
    await prompt(sessionId, "shop__refund {}");
    assert.match(warnings.join(), /earlier call shop__refund \{"hang":true\} may or may not have happened/);
    assert.equal(project.effects(), 2);
  });
});

test("settings survive a kill, and a session can be listed, closed and deleted", async (t) => {
  const project = await newProject(t);
  const sessionId = await project.edit({}, async ({ request, prompt, ofKind }) => {
    const { sessionId } = await request("session/new", project.opening);
    await prompt(sessionId, "hello");
    assert.equal(ofKind("usage_update").at(-1).size, 32000);
    await request("session/set_mode", { sessionId, modeId: "denyUnmatched" });
    await request("session/set_config_option", { sessionId, configId: "model", value: "large" });
    await request("session/set_config_option", { sessionId, configId: "effort", value: "low" });
    return sessionId;
  });

  await project.edit({}, async ({ request }) => {
    assert.deepEqual((await request("session/list", { cwd: project.root })).sessions.map((session) => session.title), ["hello"]);
    const { configOptions } = await request("session/resume", { sessionId, ...project.opening });
    assert.deepEqual(configOptions.map((option) => option.currentValue), ["denyUnmatched", "large", "low"]);
    await request("session/close", { sessionId });
    await request("session/delete", { sessionId });
    assert.deepEqual((await request("session/list", {})).sessions, []);
  });
});

test("a question is offered only to a client that has elicitation", async (t) => {
  const project = await newProject(t);
  const onQuestion = ({ requestedSchema }) => ({ action: "accept", content: { q1: requestedSchema.properties.q1.enum[1] } });
  await project.edit({ capabilities: { elicitation: { form: {} } }, onQuestion }, async ({ request, prompt, said }) => {
    const { sessionId } = await request("session/new", project.opening);
    await prompt(sessionId, 'ask_user {"question":"Which?","options":["one","two"]}');
    assert.deepEqual([project.offered.toSorted(), said()], [["ask_user", "shop__refund"], "<two>"]);
  });
  await project.edit({}, async ({ request, prompt }) => {
    await prompt((await request("session/new", project.opening)).sessionId, "hello");
    assert.deepEqual(project.offered, ["shop__refund"]);
  });
});

test("an editor's server is left out if it is unusable, or if a flag turns MCP off", async (t) => {
  const project = await newProject(t);
  const mcpServers = [{ name: "bad", type: "http", url: "nowhere", headers: [] }, ...project.opening.mcpServers];
  for (const [flags, offered] of [[[], ["shop__refund"]], [["--disable-write"], []]]) {
    await project.edit({ flags }, async ({ request, prompt }) => {
      await prompt((await request("session/new", { cwd: project.root, mcpServers })).sessionId, "hello");
      assert.deepEqual(project.offered, offered);
    });
  }
});
