// The official SDK's client: starts the agent that its arguments name, sends one prompt, allows what is
// asked, loads the session again, and prints all that the SDK handed to it as JSON.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import { client, methods, ndJsonStream, PROTOCOL_VERSION } from "@agentclientprotocol/sdk";

const [program = "", ...args] = process.argv.slice(2);
const agent = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
const output = /** @type {ReadableStream<Uint8Array>} */ (Readable.toWeb(agent.stdout));
/** @type {unknown[]} */
const updates = [];
/** @type {unknown[]} */
const asked = [];

const stop = await client({ name: "test" })
  .onNotification(methods.client.session.update, ({ params }) => {
    updates.push(params.update);
  })
  .onRequest(methods.client.session.requestPermission, ({ params }) => {
    asked.push(params.toolCall);
    const allow = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId: allow?.optionId ?? "" } };
  })
  .connectWith(ndJsonStream(Writable.toWeb(agent.stdin), output), async (connection) => {
    /** @type {import("@agentclientprotocol/sdk").NewSessionRequest} */
    const place = { cwd: process.cwd(), mcpServers: [] };
    await connection.request(methods.agent.initialize, { protocolVersion: PROTOCOL_VERSION });
    const { sessionId } = await connection.request(methods.agent.session.new, place);
    const { stopReason } = await connection.request(methods.agent.session.prompt, {
      sessionId,
      prompt: [{ type: "text", text: "Fix it" }],
    });
    await connection.request(methods.agent.session.load, { sessionId, ...place });
    return stopReason;
  });
agent.stdin.end();
console.log(JSON.stringify({ stop, asked, updates }));
