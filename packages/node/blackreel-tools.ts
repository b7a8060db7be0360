/**
 * Under `blackreel replay`, a wrapped tool returns its recorded result instead of executing.
 *
 *     const refund = recordedAsync("refund", async ({ order }: { order: string }) => ...);
 *
 * Otherwise it executes normally. Copy this file into your app: it needs only Node.js 26.
 */

import { execFileSync } from "node:child_process";

/** The tool failed in the recording, with this message. */
export class RecordedError extends Error {
  override name = "RecordedError";
}

/** The recording has no result for this call, and the tool has not run. */
export class NoRecordedResult extends Error {
  override name = "NoRecordedResult";
}

export interface Options<Result> {
  /** Converts the recorded result text to the return value. By default, JSON is parsed. */
  decode?: (text: string) => Result;
  /** Creates the error for a recorded failure. */
  error?: (message: string) => Error;
}

type ResultResponse = { live: true } | { live: false; text: string; failed: boolean };

const TIMEOUT_MILLIS = 60_000;
/** Node.js has no synchronous HTTP, so a child process makes the request. */
const POST_SCRIPT = `
  const body = require("node:fs").readFileSync(0);
  require("node:http")
    .request(process.env.URL, { method: "POST" }, (response) => response.pipe(process.stdout))
    .end(body);`;

const wrappedToolNames: string[] = [];

/** Wraps `tool`, whose first parameter is the arguments object. `name` is its name in requests. */
export function recorded<Args extends unknown[], Result>(
  name: string,
  tool: (...args: Args) => Result,
  options: Options<Result> = {},
): (...args: Args) => Result {
  wrappedToolNames.push(name);
  declareWrapped();
  return (...args) => {
    const request = { name, arguments: args[0] ?? {} };
    const response = postJson("/result", request) as ResultResponse | undefined;
    if (response === undefined || response.live) {
      return tool(...args);
    }
    if (response.failed) {
      throw options.error?.(response.text) ?? new RecordedError(response.text);
    }
    return options.decode ? options.decode(response.text) : (parseResult(response.text) as Result);
  };
}

/** Like `recorded`, for a `tool` that returns a promise. Results are assigned in call order. */
export function recordedAsync<Args extends unknown[], Result>(
  name: string,
  tool: (...args: Args) => PromiseLike<Result>,
  options: Options<Result> = {},
): (...args: Args) => Promise<Result> {
  const wrappedTool = recorded<Args, Result | PromiseLike<Result>>(name, tool, options);
  return async (...args) => await wrappedTool(...args);
}

/**
 * Registers the wrapped tools with the replay server, so that they need no `--run-tools`.
 * `recorded` calls this. Call it again if the replay starts later, such as in a test's setup.
 */
export function declareWrapped(): void {
  postJson("/tools", { names: wrappedToolNames });
}

/** Posts `body` to the replay server. Outside a replay, returns undefined without reading it. */
function postJson(path: string, body: object): unknown {
  const replayUrl = process.env.BLACKREEL_REPLAY_URL;
  if (!replayUrl) {
    return undefined;
  }
  const output = execFileSync(process.execPath, ["-e", POST_SCRIPT], {
    input: JSON.stringify(body),
    // Omit NODE_OPTIONS, which would load the app's hooks in the child process.
    env: { URL: replayUrl + path },
    encoding: "utf8",
    maxBuffer: Infinity,
    timeout: TIMEOUT_MILLIS,
  });
  const response = JSON.parse(output) as { error?: { message: string } };
  if (response.error) {
    throw new NoRecordedResult(response.error.message);
  }
  return response;
}

function parseResult(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
