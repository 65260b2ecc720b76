// An MCP server for a shop. A refund adds its arguments to the file that EFFECTS names. One whose reason is "damaged" then never answers.
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const order = { type: "string" };
const tools = [
  { name: "lookup", description: "Finds an order.", annotations: { readOnlyHint: true }, inputSchema: { type: "object", properties: { order } } },
  {
    name: "refund", description: "Pays back all or part of an order.",
    inputSchema: { type: "object", properties: { order, cents: { type: "integer" }, reason: { type: "string" } }, required: ["order", "cents"] },
  },
];

async function call({ name, arguments: args }) {
  await sleep(Number(process.env.PACE_MS));
  if (name === "lookup") return args.order === "huge" ? "0123456789".repeat(1 << 20) : '{"item":"kettle","cents":4500,"delivered":true}';
  appendFileSync(process.env.EFFECTS, `${JSON.stringify(args)}\n`);
  return args.reason === "damaged" ? new Promise(() => {}) : "refunded";
}

const results = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "shop", version: "1" } }),
  "tools/list": () => ({ tools }),
  "tools/call": async (params) => ({ content: [{ type: "text", text: await call(params) }] }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const answer = (members) => console.log(JSON.stringify({ jsonrpc: "2.0", id, ...members }));
  if (results[method]) Promise.resolve(results[method](params)).then((result) => answer({ result }));
  else answer({ error: { code: -32601, message: "no such method" } });
}
process.exit();
