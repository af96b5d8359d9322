// HTTP requests with an idle timeout. After a 401 response, a request waits for the key form and is sent again.

import { getAuthHeaders, promptForApiKey } from "./auth.js";

const IDLE_TIMEOUT_SECONDS = 30;
const EVENT_PREFIX = "data: ";
export const CONNECTION_ERROR = "The connection to the server was lost. Check that it is running, then try again.";
const TIMEOUT_ERROR = `The server sent nothing for ${IDLE_TIMEOUT_SECONDS} seconds. Try again.`;

export async function fetchJson(path, body, signal) {
  return JSON.parse(await joinChunks(streamText(path, body, signal)));
}

// Yields the JSON payload of each server-sent event.
export async function* streamEvents(path, body, signal) {
  let buffer = "";
  for await (const chunk of streamText(path, body, signal)) {
    const events = (buffer + chunk).split("\n\n");
    buffer = events.pop();
    for (const event of events) {
      const data = event.slice(EVENT_PREFIX.length);
      if (data !== "[DONE]") yield JSON.parse(data);
    }
  }
}

async function* streamText(path, body, signal) {
  while (true) {
    const controller = new AbortController();
    signal?.throwIfAborted();
    signal?.addEventListener("abort", () => controller.abort());
    const options = {
      method: body ? "POST" : "GET",
      body: JSON.stringify(body),
      headers: { "Content-Type": "application/json", ...getAuthHeaders() },
      signal: controller.signal,
    };
    const response = await awaitNetwork(fetch(path, options), controller);
    if (response.ok) return yield* readChunks(response, controller);
    const errorBody = await joinChunks(readChunks(response, controller));
    if (response.status !== 401) throw new Error(parseErrorMessage(errorBody, response.status));
    await promptForApiKey();
  }
}

async function* readChunks(response, controller) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  while (true) {
    const { done, value } = await awaitNetwork(reader.read(), controller);
    if (done) return;
    yield value;
  }
}

async function joinChunks(chunks) {
  let text = "";
  for await (const chunk of chunks) text += chunk;
  return text;
}

// Applies the idle timeout to `promise`, and replaces the browser's error text with a readable message.
async function awaitNetwork(promise, controller) {
  let hasTimedOut = false;
  const timer = setTimeout(() => {
    hasTimedOut = true;
    controller.abort();
  }, 1000 * IDLE_TIMEOUT_SECONDS);
  try {
    return await promise;
  } catch (error) {
    if (hasTimedOut) throw new Error(TIMEOUT_ERROR);
    throw controller.signal.aborted ? controller.signal.reason : new Error(CONNECTION_ERROR, { cause: error });
  } finally {
    clearTimeout(timer);
  }
}

function parseErrorMessage(body, status) {
  try {
    return JSON.parse(body).error.message;
  } catch {
    return `The server returned HTTP status ${status}. Try again.`;
  }
}
