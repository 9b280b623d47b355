// The conversation. It lives in this tab alone.

import { complete, modelName } from "./api.js";
import { Turn, submitOnEnter } from "./turn.js";

const find = (selector) => document.querySelector(selector);
const input = find("#composer textarea");
const turns = [];
let model;
/** Stops the answer that is under way, if there is one. */
let running;

async function findModel() {
  model ??= await modelName();
  find("#model").textContent = model;
  return model;
}

/** Keeps the end in view through a change, unless the reader has scrolled away from it. */
function following(change) {
  const main = find("main");
  const isAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 40;
  change();
  if (isAtEnd) main.scrollTop = main.scrollHeight;
}

function setRunning(controller) {
  running = controller;
  if (document.activeElement === find("#stop")) input.focus();
  find("#send").hidden = Boolean(running);
  find("#stop").hidden = !running;
}

function keepTurns(count) {
  running?.abort();
  turns.splice(count).forEach((turn) => turn.node.remove());
  find("#announcer").textContent = "";
  input.focus();
}

/** Asks a question after the first `count` turns, in place of the rest. */
async function ask(count, question) {
  const isRepeat = turns[count]?.question === question;
  keepTurns(count);
  const messages = [...turns.flatMap((turn) => turn.messages), { role: "user", content: question }];
  const turn = new Turn(question, (question) => ask(count, question));
  turns.push(turn);
  find("#turns").append(turn.node);
  find("main").scrollTop = find("main").scrollHeight;

  const controller = new AbortController();
  setRunning(controller);
  let frame, error;
  try {
    // Seed -1 draws a new one, so that a second try differs on a server with a fixed seed too.
    const request = { model: await findModel(), messages, seed: isRepeat ? -1 : undefined };
    for await (const chunk of complete(request, controller.signal)) {
      turn.take(chunk);
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => following(() => turn.draw()));
    }
  } catch (cause) {
    error = cause;
  }
  following(() => turn.end({ wasStopped: controller.signal.aborted, error }));
  if (running !== controller) return;
  setRunning(null);
  if (!controller.signal.aborted) find("#announcer").textContent = turn.node.querySelector(".answer").innerText;
}

find("#composer").onsubmit = (event) => {
  event.preventDefault();
  if (running || !input.value.trim()) return;
  ask(turns.length, input.value);
  input.value = "";
};
find("#stop").onclick = () => running.abort();
find("#new").onclick = () => keepTurns(0);
submitOnEnter(input);
// A failure shows with the first question, which tries again.
findModel().catch(() => {});
