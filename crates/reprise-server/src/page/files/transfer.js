// Chats as a file. docs/page.md describes it. A file is untrusted, so only known fields of the right types are taken.

import { PICTURE_URL, readText } from "./attachments.js";
import { ROOT } from "./conversation.js";
import { count } from "./dom.js";
import { SETTING_TYPES } from "./settings.js";
import { addChats, loadChat } from "./store.js";

const [FORMAT, VERSION] = ["reprise-chats", 1];
/** A browser's longest string has about 512 million characters. */
const MAX_MIB = 500;
const ID = /^[a-z0-9-]{1,64}$/;

export async function exportChats(ids, name) {
  const parts = [];
  for (const id of ids) {
    const chat = await loadChat(id);
    const messages = chat?.messages.map((message) => ({ ...message, chat: undefined }));
    if (chat) parts.push(parts.length ? ",\n" : "\n", new Blob([JSON.stringify({ ...chat, messages })]));
  }
  const file = new Blob([`{"format":"${FORMAT}","version":${VERSION},"chats":[`, ...parts, "\n]}\n"]);
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: `${name}.json`,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function ensure(holds, problem) {
  if (!holds) throw new Error(problem);
}

/** The fields of `record` that `types` names. One with a question mark may be absent. */
function pick(record, types) {
  const fields = Object.entries(types).map(([name, type]) => {
    const value = record?.[name] ?? undefined;
    const found = Array.isArray(value) ? "list" : typeof value;
    ensure(
      type.startsWith(found) || (type.endsWith("?") && value === undefined),
      `"${name}" is not a ${type.replace("?", "")}`,
    );
    return [name, value];
  });
  return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
}

function checkedAttachment(given) {
  const attachment = pick(given, { name: "string", [given?.url ? "url" : "text"]: "string" });
  ensure(!attachment.url || PICTURE_URL.test(attachment.url), "a picture is not a data URL of a known type");
  return attachment;
}

function checkedMessage(given) {
  const message = pick(given, { id: "string", parent: "string", role: "string", created: "number", content: "string" });
  if (message.role === "user") {
    return {
      ...message,
      attachments: (pick(given, { attachments: "list?" }).attachments ?? []).map(checkedAttachment),
    };
  }
  const texts = { reasoning: "string?", ending: "string?", error: "string?", detail: "string?", model: "string?" };
  const counts = { reused: "number", computed: "number", speed: "number", why: "string?" };
  const usage = given.usage ? pick(given.usage, counts) : undefined;
  return { ...message, reasoning: "", ending: "done", ...pick(given, texts), usage };
}

/** Every message must hang from the root, or it would be stored and never shown. */
function checkTree(messages) {
  const roles = new Map(messages.map(({ id, role }) => [id, role])).set(ROOT, "assistant");
  ensure(roles.size === messages.length + 1, "two messages have the same id");
  const children = Map.groupBy(messages, ({ parent }) => parent);
  const reached = [ROOT];
  for (const parent of reached) {
    for (const { id, role } of children.get(parent) ?? []) {
      ensure(ID.test(id), "an id has other characters than a to z, digits and dashes");
      ensure(role === (roles.get(parent) === "user" ? "assistant" : "user"), "questions and answers do not alternate");
      reached.push(id);
    }
  }
  ensure(reached.length === roles.size, "a message does not follow from the first");
}

function checkedChat(given) {
  const chat = pick(given, { id: "string", title: "string", updated: "number", messages: "list" });
  ensure(ID.test(chat.id), "its id has other characters than a to z, digits and dashes");
  const types = Object.entries({ ...SETTING_TYPES, model: "string", leftOut: "string" });
  const settings = pick(given.settings, Object.fromEntries(types.map(([name, type]) => [name, `${type}?`])));
  const chosen = Object.entries(given.chosen ?? {}).filter((ids) =>
    ids.every((id) => typeof id === "string" && ID.test(id)),
  );
  const messages = chat.messages.map(checkedMessage);
  checkTree(messages);
  return { ...chat, settings, chosen: Object.fromEntries(chosen), messages };
}

async function readChats(file) {
  ensure(file.size <= MAX_MIB * 2 ** 20, `it is over the limit of ${MAX_MIB} MiB. Export the chats one by one`);
  const { format, version, chats } =
    (await readText(file)
      .then(JSON.parse)
      .catch(() => null)) ?? {};
  ensure(
    format === FORMAT && Array.isArray(chats),
    "it is damaged, or not from this page. Choose a file that Export wrote",
  );
  ensure(version === VERSION, "it is from a later version. Update reprise");
  return chats.map((chat, index) => {
    try {
      return checkedChat(chat);
    } catch ({ message }) {
      throw new Error(`in chat ${index + 1}, ${message}. Export it again`);
    }
  });
}

/** Imports all of a file or none of it, and resolves to what to tell the user. */
export async function importChats(file) {
  try {
    const chats = await readChats(file);
    const added = await addChats(chats);
    ensure(added !== undefined, "the browser would not store it. Delete some old chats");
    const known = chats.length - added;
    const rest = known ? ` It had ${known} more that you have already.` : "";
    return `Imported ${count(added, "chat")} from ${file.name}.${rest}`;
  } catch ({ message }) {
    return `${file.name} was not imported: ${message}.`;
  }
}
