import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";
import { AgentRunner } from "@copilotkit/runtime/v2";

/**
 * Leaves every thread to Refold. CopilotKit's own runner keeps threads in its memory, so it
 * answers a reload from there, and its stop only drops the connection, which cancels nothing.
 *
 * It passes on none of the browser's headers. In an application with users, make a runner for
 * each request, with the header that --label-header names set from that user's sign-in.
 */
export class RefoldRunner extends AgentRunner {
  constructor(url, headers) {
    super();
    Object.assign(this, { url, headers });
  }

  run({ input }) {
    return new HttpAgent({ url: this.url, headers: this.headers }).run(input);
  }

  // A reload: a run with no messages gets the history, and follows a running turn.
  connect({ threadId }) {
    return this.run({ input: { threadId, runId: randomUUID(), messages: [], tools: [], context: [] } });
  }

  async stop({ threadId }) {
    return (await this.ask("POST", `${encodeURIComponent(threadId)}/cancel`)).cancelled;
  }

  async isRunning({ threadId }) {
    return (await this.ask("GET", encodeURIComponent(threadId))).running;
  }

  async ask(method, path) {
    const response = await fetch(`${this.url}/${path}`, { method, headers: this.headers });
    const body = await response.json();
    if (!response.ok && response.status !== 404) throw new Error(body.error);
    return body;
  }
}
