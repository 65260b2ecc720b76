import {
  CopilotChat, CopilotChatAssistantMessage, CopilotKitProvider, useAgent, useAgentContext, useCopilotKit, useFrontendTool, useInterrupt,
} from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { z } from "zod";

// The thread's id is in the address, so that a reload finds it.
if (!location.hash) location.replace(`#${crypto.randomUUID()}`);
const threadId = location.hash.slice(1);

function Chat() {
  const { copilotkit } = useCopilotKit();
  const { agent } = useAgent({ updates: [] });
  const [title, setTitle] = useState("Refold chat");
  const [problem, setProblem] = useState("");

  useAgentContext({ description: "The page's title", value: title });
  useFrontendTool({
    name: "set_title",
    description: "Sets the title of the user's page.",
    parameters: z.object({ title: z.string() }),
    handler: async ({ title }) => (setTitle(title), "The title is set."),
  });
  useInterrupt({ render: (props) => <Interrupt {...props} /> });

  // With no new message, a run only brings the page up to date, so it is always safe to run again.
  function run(forwardedProps) {
    setProblem("");
    copilotkit.runAgent({ agent, forwardedProps });
  }
  const indexOf = ({ id }) => agent.messages.findIndex((message) => message.id === id);

  // An edit is the same id with other content.
  function edit({ message }) {
    const content = prompt("Edit your message", message.content);
    if (!content) return;
    agent.setMessages([...agent.messages.slice(0, indexOf(message)), { ...message, content }]);
    run();
  }

  function regenerate(message) {
    const before = agent.messages.slice(0, indexOf(message));
    agent.setMessages(before.slice(0, before.findLastIndex(({ role }) => role === "user") + 1));
    run({ regenerate: true });
  }

  return (
    <main style={{ height: "95vh", display: "flex", flexDirection: "column", fontFamily: "sans-serif" }}>
      <h1>{title}</h1>
      {problem && <p role="alert">{problem} <button onClick={() => run()}>Reconnect</button></p>}
      <CopilotChat
        threadId={threadId}
        onError={({ error }) => setProblem(error.message)}
        messageView={{ userMessage: { onEditMessage: edit }, assistantMessage: { onRegenerate: regenerate, markdownRenderer: Markdown } }}
      />
    </main>
  );
}

// With rehype-harden 1.1.12, CopilotKit's renderer never redraws a paragraph that has grown. A new key makes it.
function Markdown(props) {
  return <CopilotChatAssistantMessage.MarkdownRenderer key={props.content} mode="static" {...props} />;
}

function Interrupt({ interrupt, resolve, cancel }) {
  if (interrupt.reason !== "tool_call") {
    const answer = (name) => [name, prompt(interrupt.responseSchema.properties[name].description) ?? ""];
    return (
      <p>
        {interrupt.message} <button onClick={() => resolve(Object.fromEntries(interrupt.responseSchema.required.map(answer)))}>Answer</button>{" "}
        <button onClick={() => cancel()}>Decline</button>
      </p>
    );
  }
  return (
    <p>
      {interrupt.message} <code>{interrupt.metadata.arguments}</code> <button onClick={() => resolve({ approved: true })}>Approve</button>{" "}
      <button onClick={() => cancel()}>Reject</button>
    </p>
  );
}

createRoot(document.getElementById("chat")).render(
  <CopilotKitProvider runtimeUrl="/api/copilotkit" enableInspector={false}>
    <Chat />
  </CopilotKitProvider>,
);
