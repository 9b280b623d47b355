// The server, as the page sees it.

import { find, showDialog } from "./dom.js";
import { Failure, refusal } from "./failure.js";

const RENDER_PATIENCE = 10_000;
/** The open question for a key, which all requests wait for. */
let asking;

/** Resolves to whether the user gave a key. */
async function askForKey() {
  const input = find("#key input");
  find("#key .error").hidden = !sessionStorage.getItem("key");
  input.value = "";
  const isGiven = Boolean(await showDialog(find("#key")));
  if (isGiven) sessionStorage.setItem("key", input.value.trim());
  asking = null;
  return isGiven;
}

/** A request that the user is not waiting for `isQuiet`, and asks for no key. */
async function call(path, { body, signal, isQuiet }) {
  for (;;) {
    const key = sessionStorage.getItem("key");
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal };
    const response = await fetch(path, request).catch(() => {
      throw new Failure("The server cannot be reached. Check that it is running.");
    });
    if (response.ok) return response;
    if (response.status === 401 && !isQuiet) {
      asking ??= askForKey();
      if (await asking) continue;
    }
    const reply = await response.json().catch(() => null);
    throw refusal(response.status, reply?.error);
  }
}

const lost = () => new Failure("The connection was lost before the answer ended.");

async function callForJson(path, options) {
  return (await call(path, options)).json().catch(() => Promise.reject(lost()));
}

/** The models that chat. One that cannot be loaded has no task, and is kept so that asking it shows why. */
export async function listModels(options) {
  const { data } = await callForJson("v1/models", options);
  return [...data.filter(({ task }) => task === "chat"), ...data.filter(({ task }) => !task)];
}

/** Resolves to a chat's tokens, and to the most that fit. */
export async function measure(request, signal) {
  const { count, max_model_len: limit } = await callForJson("tokenize", { body: request, signal });
  return { tokens: count, limit };
}

export function render(text) {
  return callForJson("page/render", { body: { text }, signal: AbortSignal.timeout(RENDER_PATIENCE), isQuiet: true });
}

/** Yields the chunks of an answer. */
export async function* complete(request, signal) {
  const body = { ...request, stream: true, stream_options: { include_usage: true } };
  const response = await call("v1/chat/completions", { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw lost();
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw refusal(chunk.error.type === "server_error" ? 500 : 400, chunk.error);
      yield chunk;
    }
  }
}
