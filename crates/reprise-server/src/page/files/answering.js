// Gets an answer from the server, into a chat and into the store. It goes on while another chat is shown.

import { complete, measure } from "./api.js";
import { count, find } from "./dom.js";
import { Failure } from "./failure.js";
import { modelFor, refreshModels } from "./models.js";
import { requestOptions } from "./settings.js";
import { saveMessage } from "./store.js";

/** A tab that is closed loses at most this much of an answer, in milliseconds. */
const SAVE_INTERVAL = 500;

/** Adds an answer to a question, beside any that it has. With `makesRoom`, the oldest turns are left out first. */
export async function answer(chat, question, { makesRoom = false } = {}) {
  while (chat.running) await chat.running.stop();
  const isRepeat = chat.children(question.id).some(({ content, reasoning }) => content || reasoning);
  const controller = new AbortController();
  const reply = blankReply(chat, question);
  const ended = Promise.withResolvers();
  const stop = () => {
    controller.abort();
    return ended.promise;
  };
  chat.running = { reply, stop };
  chat.onchange();

  let timer;
  const save = () => {
    clearTimeout(timer);
    timer = null;
    return saveMessage(reply);
  };
  try {
    const model = await settleModel(chat, controller.signal);
    reply.model = model.id;
    const requestWith = (turns, asked = question) => {
      // Seed -1 draws a new one, so that a second try differs under a fixed seed too.
      const options = { ...requestOptions(chat.settings), ...(isRepeat && { seed: -1 }) };
      return { ...options, model: model.id, messages: chat.prompt(turns, asked) };
    };
    const measureWith = (turns, asked) => measure(requestWith(turns, asked), controller.signal);
    if (makesRoom) await leaveOutOldest(chat, chat.turnsBefore(question), measureWith);
    const turns = chat.turnsBefore(question);
    try {
      for await (const chunk of complete(requestWith(turns), controller.signal)) {
        take(reply, chunk, model.max_model_len);
        chat.onchange(reply);
        timer ??= setTimeout(save, SAVE_INTERVAL);
      }
    } catch (cause) {
      throw cause.isFull ? await explainOverflow(cause, turns, question, measureWith) : cause;
    }
    if (reply.ending === "unfinished") reply.ending = "done";
    find("#announcer").textContent = reply.content;
  } catch (cause) {
    const { message: error, detail = "", isFull } = cause;
    const failure = { ending: isFull ? "overflow" : "failed", error, detail };
    Object.assign(reply, controller.signal.aborted ? { ending: "stopped" } : failure);
  }
  await save();
  chat.running = null;
  chat.onchange();
  ended.resolve();
}

/** The ids of the answers that this tab has made, and so may write. */
const ownReplies = new Set();

/** A try of this tab's that brought no text is not worth a branch, so the next takes its place. */
function blankReply(chat, question) {
  const blank = { role: "assistant", content: "", reasoning: "", ending: "unfinished", error: "", detail: "" };
  const isSpare = ({ id, content, reasoning }) => {
    return ownReplies.has(id) && !content && !reasoning && chat.children(id).length === 0;
  };
  const spare = chat.children(question.id).find(isSpare);
  const reply = spare ? Object.assign(spare, blank, { usage: undefined }) : chat.add(question.id, blank);
  ownReplies.add(reply.id);
  chat.choose(reply);
  return reply;
}

/** The server may have been started again with other models. */
async function settleModel(chat, signal) {
  await refreshModels({ signal });
  const model = modelFor(chat);
  if (!model) throw new Failure("The server has no model that chats. Get one with reprise pull, and try again.");
  if (!chat.settings.model) chat.configure({ model: model.id });
  return model;
}

function take(reply, { choices, usage, timings }, limit) {
  const { delta, finish_reason: reason } = choices?.[0] ?? {};
  reply.reasoning += delta?.reasoning_content ?? "";
  reply.content += delta?.content ?? "";
  if (reason === "length") reply.ending = "capped";
  if (!usage) return;
  if (reply.ending === "capped" && usage.total_tokens >= limit) reply.ending = "full";
  const reused = usage.prompt_tokens_details?.cached_tokens ?? 0;
  const [speed, why] = [timings?.predicted_per_second ?? 0, timings?.cache_misses?.map(explainMiss).join("; ")];
  reply.usage = { reused, computed: usage.prompt_tokens - reused, speed, why };
}

/** The server counts messages from 0, and a reader from 1. */
function explainMiss({ cause, reason, after }) {
  if (cause === "new") return "new text";
  const words = reason.replace(/messages\[(\d+)\]/g, (_, index) => `message ${Number(index) + 1}`);
  return after?.trim() ? `${words}: “${after.trim()}”` : words;
}

/** Says what is too long: the chat, the system prompt or the question. */
async function explainOverflow({ detail }, turns, question, measureWith) {
  const shortest = { content: "a", attachments: [] };
  const [all, alone, system] = await Promise.all([measureWith(turns), measureWith([]), measureWith([], shortest)]);
  const size = ({ tokens }) =>
    `${count(tokens, "token")}, and the model's context holds ${all.limit.toLocaleString("en")}`;
  if (alone.tokens < all.limit) {
    const message = `This chat has grown to ${size(all)}. Leave out its oldest turns, or start a new chat.`;
    return new Failure(message, { detail, isFull: true });
  }
  if (system.tokens > alone.tokens / 2) {
    return new Failure(`The system prompt comes to ${size(system)}. Shorten it in Settings.`, { detail });
  }
  const remedy = question.attachments.length ? "Edit it to remove an attachment" : "Shorten it";
  return new Failure(`Even without earlier turns, this message comes to ${size(alone)}. ${remedy}.`, { detail });
}

/** Frees half of the context. Leaving out any turn means computing the rest again, so it is best done seldom. */
async function leaveOutOldest(chat, turns, measureWith) {
  let [fewest, most] = [1, turns.length];
  while (fewest < most) {
    const middle = Math.floor((fewest + most) / 2);
    const { tokens, limit } = await measureWith(turns.slice(middle));
    if (tokens <= limit / 2) most = middle;
    else fewest = middle + 1;
  }
  if (most > 0) chat.configure({ leftOut: turns[most - 1].question.id });
}
