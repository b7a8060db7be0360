// The shop's tool loop on the Vercel AI SDK: through Anthropic's provider, or with --gateway
// through the AI Gateway protocol.
/* global console, process */

import { anthropic } from "@ai-sdk/anthropic";
import { createGateway, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

function createModel() {
  if (!process.argv.includes("--gateway")) return anthropic("claude-sonnet-5-5");
  const gateway = createGateway({ baseURL: `${process.env.BLACKREEL_PROXY}/vercel/v4/ai` });
  return gateway("anthropic/claude-sonnet-5.5");
}

const request = {
  model: createModel(),
  system: "You are the support agent of a small shop.",
  prompt: "Where is order A-17, and can you refund order B-99?",
  stopWhen: stepCountIs(5),
  tools: {
    look_up_order: tool({
      // The SDK adds the default of `verbose` to the arguments in the next request's history.
      inputSchema: z.object({ order: z.string(), verbose: z.boolean().default(false) }),
      execute: () => ({ status: "shipped", parcel: "P-4711" }),
    }),
    refund: tool({
      inputSchema: z.object({ order: z.string() }),
      execute: ({ order }) => Promise.reject(new Error(`there is no order ${order}`)),
    }),
    track_parcel: tool({
      inputSchema: z.object({ parcel: z.string() }),
      execute: () => Array.from({ length: 30 }, (_, index) => `Depot ${index + 1}: sorted`),
    }),
  },
};
const result = process.argv.includes("--stream") ? streamText(request) : await generateText(request);
console.log(await result.text);
