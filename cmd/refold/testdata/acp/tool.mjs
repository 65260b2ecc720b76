// An MCP server whose one tool adds a line to the file that EFFECTS names. With {"hang": true} it then never answers.
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const respond = (result) => console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
  if (method === "initialize") {
    respond({ protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "shop", version: "1" } });
  } else if (method === "tools/list") {
    respond({ tools: [{ name: "refund", inputSchema: { type: "object" } }] });
  } else if (method === "tools/call") {
    appendFileSync(process.env.EFFECTS, "refund\n");
    if (!params.arguments.hang) respond({ content: [{ type: "text", text: "refunded" }] });
  }
}
