// What went wrong, in words for someone who chats. The server's own are for programmers, and are kept as the detail.

export class Failure extends Error {
  constructor(message, { detail = "", isFull = false } = {}) {
    super(message);
    this.detail = detail;
    /** Whether the prompt did not fit the context. */
    this.isFull = isFull;
  }
}

const BY_STATUS = {
  401: "This server needs an API key. Try again to enter one.",
  403: "The server does not take requests from this address. The details say how to allow it.",
  404: "The server no longer has this model. Pick another, and try again.",
  413: "This chat is too large to send. Edit a message to remove a file or picture, or start a new chat.",
  429: "The server is busy. Try again in a moment.",
  500: "The server could not load or run the model.",
  503: "The server is shutting down. Try again when it is back.",
};

function wording(status, { message, param, code }) {
  const label = param && document.querySelector(`#settings [name="${CSS.escape(param)}"]`)?.labels[0];
  if (code === "context_length_exceeded") return "This chat no longer fits in the model's context.";
  if (message?.startsWith("ask without an image")) {
    return "This model cannot see pictures. Pick another model, or edit the message to remove them.";
  }
  if (label) return `The server does not take this chat's "${label.firstChild.data.trim()}". Change it in Settings.`;
  return BY_STATUS[status] ?? (status >= 500 ? "The server did not answer." : "The server could not read this chat.");
}

/** `error` is the object of an error in OpenAI's shape, if the reply had one. */
export function refusal(status, error) {
  const details = { detail: error?.message ?? `Status ${status}`, isFull: error?.code === "context_length_exceeded" };
  return new Failure(wording(status, error ?? {}), details);
}
