// Serves the chat on loopback, with CopilotKit's runtime between it and `refold serve`. The token stays here, out of the page.
import http from "node:http";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const { REFOLD_URL = "http://127.0.0.1:8700/agui", REFOLD_HTTP_TOKEN, PORT = "5173" } = process.env;
if (!REFOLD_HTTP_TOKEN) throw new Error("set REFOLD_HTTP_TOKEN to the token that refold serve has");

// CopilotKit reads this as it loads.
process.env.COPILOTKIT_TELEMETRY_DISABLED ??= "true";
const { HttpAgent } = await import("@ag-ui/client");
const { CopilotRuntime } = await import("@copilotkit/runtime/v2");
const { createCopilotNodeListener } = await import("@copilotkit/runtime/v2/node");
const { RefoldRunner } = await import("./runner.mjs");

const runtime = new CopilotRuntime({
  agents: { default: new HttpAgent({ url: REFOLD_URL }) },
  runner: new RefoldRunner(REFOLD_URL, { Authorization: `Bearer ${REFOLD_HTTP_TOKEN}` }),
});
const serveRuntime = createCopilotNodeListener({ runtime, basePath: "/api/copilotkit" });

const { outputFiles } = await build({
  entryPoints: [fileURLToPath(new URL("page.jsx", import.meta.url))],
  bundle: true, splitting: true, format: "esm", jsx: "automatic", outdir: "/", write: false,
  define: { "process.env.NODE_ENV": '"production"' },
  loader: { ".woff": "dataurl", ".woff2": "dataurl", ".ttf": "empty" },
});
const files = new Map(outputFiles.map(({ path, contents }) => [path, { type: path.endsWith(".css") ? "text/css" : "text/javascript", contents }]));
files.set("/", {
  type: "text/html",
  contents: '<!doctype html><meta charset="utf-8"><title>Refold chat</title><link rel="stylesheet" href="/page.css"><div id="chat"></div><script type="module" src="/page.js"></script>',
});

const server = http.createServer((request, response) => {
  // Nobody signs in here, so other sites must not be able to call this one.
  const { host, origin = `http://${host}` } = request.headers;
  if (host !== `127.0.0.1:${server.address().port}` || origin !== `http://${host}`) return response.writeHead(403).end("open this page at 127.0.0.1");
  const path = request.url.split("?")[0];
  if (path.startsWith("/api/copilotkit")) return serveRuntime(request, response);
  const file = files.get(path);
  if (!file) return response.writeHead(404).end();
  response.writeHead(200, { "content-type": file.type }).end(file.contents);
});
server.listen(Number(PORT), "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
