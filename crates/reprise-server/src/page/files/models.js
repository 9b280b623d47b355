// The server's models, and the picker in the header.

import { listModels } from "./api.js";
import { find } from "./dom.js";

const picker = find("#model");
let models = [];

export const modelEvents = new EventTarget();

export async function refreshModels(options) {
  models = await listModels(options);
  modelEvents.dispatchEvent(new Event("refresh"));
}

/** The chat's own model if the server has it, or else the one that was last picked, or else the first. */
export function modelFor(chat) {
  const named = (name) => models.find(({ id }) => id === name);
  return named(chat.settings.model) ?? named(localStorage.getItem("model")) ?? models[0];
}

export function showModelOf(chat) {
  // Replacing the options would close the list under the user's hand.
  const names = models.map(({ id }) => id);
  if (JSON.stringify(names) !== JSON.stringify(Array.from(picker.options, ({ value }) => value))) {
    // A phone has no room for a repository's owner.
    const short = names.map((name) => name.replace(/^[\w.-]+\//, ""));
    const labels = new Set(short).size === names.length ? short : names;
    picker.replaceChildren(...names.map((name, index) => new Option(labels[index], name)));
  }
  picker.value = modelFor(chat)?.id;
  picker.hidden = names.length === 0;
}

export function onPick(listener) {
  picker.onchange = () => {
    localStorage.setItem("model", picker.value);
    listener(picker.value);
  };
}
