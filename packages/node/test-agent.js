// A Messages loop with wrapped tools, for tests/e2e/tools_wrapped.rs. They log each execution to
// `ledger.txt`.
/* global console, fetch, process */

import { appendFileSync, readFileSync } from "node:fs";
import { inspect } from "node:util";
import { NoRecordedResult, recorded, recordedAsync } from "./blackreel-tools.ts";

function appendToLedger(entry) {
  appendFileSync("ledger.txt", `${entry}\n`);
  return readFileSync("ledger.txt", "utf8").split("\n").length - 1;
}

const tools = {
  book: recorded("book", ({ entry }) => ({ line: appendToLedger(entry) })),
  count: recordedAsync("count", async () => `${appendToLedger("count")}`),
  refund: recordedAsync("refund", async ({ order }) => {
    throw new Error(`no order ${order} at line ${appendToLedger("refund")}`);
  }),
};

async function executeToolCall({ id, name, input }) {
  const result = { type: "tool_result", tool_use_id: id };
  try {
    const value = await tools[name]({ notify: false, ...input });
    console.log(name, inspect(value));
    return { ...result, content: JSON.stringify(value) };
  } catch (error) {
    console.log(name, "raised");
    return { ...result, content: `Failed: ${error.message}`, is_error: true };
  }
}

const messages = [{ role: "user", content: "Do the books." }];
for (;;) {
  const response = await fetch(`${process.env.ANTHROPIC_BASE_URL}/v1/messages`, {
    method: "POST",
    body: JSON.stringify({ model: "claude-sonnet-5-5", max_tokens: 99, messages }),
  });
  const { content } = await response.json();
  const results = [];
  for (const call of content.filter((block) => block.type === "tool_use")) {
    results.push(await executeToolCall(call));
  }
  if (results.length === 0) break;
  messages.push({ role: "assistant", content }, { role: "user", content: results });
}

if (process.env.EXTRA) {
  try {
    tools.book({ entry: process.env.EXTRA });
  } catch (error) {
    console.log("unrecorded:", error instanceof NoRecordedResult);
  }
}
