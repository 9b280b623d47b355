// The page's start: which chat is open, and how the parts hear of each other's changes.

import { answer } from "./answering.js";
import { Composer } from "./composer.js";
import { Conversation, ROOT } from "./conversation.js";
import { find, notify } from "./dom.js";
import { draftOf } from "./drafts.js";
import { modelEvents, onPick, refreshModels, showModelOf } from "./models.js";
import { editSettings, hasOwnSettings } from "./settings.js";
import { markOpenChat, startSidebar } from "./sidebar.js";
import { listen } from "./tabs.js";
import { Transcript } from "./transcript.js";

/** How often a visible tab asks which models the server has, in milliseconds. */
const POLL_INTERVAL = 5000;

const transcript = new Transcript();
const composer = new Composer({ send, stop: () => current.running?.stop() });
/** The open chat, and those whose answers go on behind it, by their ids. */
const held = new Map();
let current;
/** Resolves to whether the open chat could be read. */
let loading;

function show() {
  transcript.show(current);
  composer.showRunning(Boolean(current.running));
  showModelOf(current);
  find("#open-settings").classList.toggle("changed", hasOwnSettings(current.settings));
  find("#welcome").hidden = !current.isNew;
}

/** Without an id it opens a new chat. */
async function open(id) {
  const isHeld = held.has(id);
  const chat = held.get(id) ?? new Conversation(id);
  current = chat;
  const draft = draftOf(chat);
  for (const other of held.values()) if (!other.running) held.delete(other.id);
  held.set(chat.id, chat);
  chat.onchange = (message) => {
    if (chat !== current) return;
    if (message && message === chat.running?.reply) transcript.grow(message);
    else show();
  };
  const showDraft = () => {
    if (chat.isNew) chat.settings = { ...draft.settings };
    composer.show(draft);
    show();
  };
  showDraft();
  markOpenChat(id);
  composer.focus();

  loading = chat.isNew || isHeld || chat.load();
  const exists = await loading;
  if (chat !== current) return;
  if (!exists) {
    return leaveMissing("This browser has no such chat. A chat stays in the browser that it was started in.");
  }
  transcript.follow();
  await draft.adopt();
  if (chat === current && draft === draftOf(chat)) showDraft();
}

/** Goes to a new chat, and takes along what was being typed. */
function leaveMissing(reason) {
  const [left, next] = [draftOf(current), draftOf({ isNew: true })];
  if (!left.isEmpty) {
    const text = [next.text, left.text].filter(Boolean).join("\n\n");
    next.change({ text, attachments: [...next.attachments, ...left.attachments] });
    left.change({ text: "", attachments: [] });
  }
  history.replaceState(null, "", location.pathname);
  open("");
  if (reason) notify(reason);
}

async function send(draft) {
  const chat = current;
  if (!(await loading) || chat !== current || chat.running || draft.isEmpty) return;
  const last = chat.turns().at(-1);
  // A tab can be closed between storing a question and its answer.
  const stopped = { role: "assistant", content: "", reasoning: "", ending: "stopped" };
  const parent = last ? (last.answer ?? chat.add(last.question.id, stopped)).id : ROOT;
  const question = chat.add(parent, { role: "user", content: draft.text, attachments: draft.attachments });
  draft.change({ text: "", attachments: [], settings: {} });
  history.replaceState(null, "", `#${chat.id}`);
  markOpenChat(chat.id);
  composer.show(draftOf(chat));
  answer(chat, question);
  transcript.follow();
}

function configure(settings) {
  current.configure(settings);
  if (current.isNew) draftOf(current).change({ settings: JSON.parse(JSON.stringify(current.settings)) });
}

/** A failure shows with the next question, which asks again. */
function poll() {
  if (!document.hidden) refreshModels({ isQuiet: true, signal: AbortSignal.timeout(POLL_INTERVAL) }).catch(() => {});
}

listen("message", (message) => held.get(message.chat)?.receive(message));
listen("added", (ids) => Promise.all(ids.map((id) => held.get(id)?.load())));
listen("settings", ({ id, settings }) => {
  Object.assign(held.get(id)?.settings ?? {}, settings);
  if (id === current.id) show();
});
listen("deleted", (id) => {
  held.get(id)?.running?.stop();
  held.delete(id);
  if (id === current.id) leaveMissing();
});
modelEvents.addEventListener("refresh", () => {
  showModelOf(current);
  transcript.redraw();
});
onPick((model) => configure({ model }));
find("#open-settings").onclick = async () => {
  await loading;
  editSettings(current.settings, configure);
};
find("#notice button").onclick = () => notify("");
find("#new").onclick = () => {
  if (!current.isNew) history.pushState(null, "", location.pathname);
  open("");
};
addEventListener("hashchange", () => open(location.hash.slice(1)));
document.addEventListener("visibilitychange", poll);

open(location.hash.slice(1));
startSidebar();
refreshModels({}).catch(() => {});
setInterval(poll, POLL_INTERVAL);
