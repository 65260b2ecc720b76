// An MCP server whose one tool adds its arguments to the file that EFFECTS names.
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

const results = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "shop", version: "1" } }),
  "tools/list": () => ({ tools: [{ name: "refund", inputSchema: { type: "object" } }] }),
  "tools/call": (params) => {
    appendFileSync(process.env.EFFECTS, `${JSON.stringify(params.arguments)}\n`);
    return { content: [{ type: "text", text: "refunded" }] };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const answer = results[method] ? { result: results[method](params) } : { error: { code: -32601, message: "no such method" } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}
