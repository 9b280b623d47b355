// The page's other tabs. Each change that is stored is also announced to them.

import { pause } from "./dom.js";

const ROLL_CALL_TIME = 150;
const channel = new BroadcastChannel("reprise");
const events = new EventTarget();

/** `crypto.randomUUID` is missing where the page comes over HTTP from another machine. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(3)), (part) => part.toString(36)).join("-");
}

export const thisTab = newId();
/** What this tab was called before it was reloaded, or the tab that it is a duplicate of. */
export const formerTab = sessionStorage.getItem("tab");
sessionStorage.setItem("tab", thisTab);

channel.onmessage = ({ data: { topic, detail } }) => events.dispatchEvent(new CustomEvent(topic, { detail }));

export function tellOthers(topic, detail) {
  channel.postMessage({ topic, detail });
}

export function tellAll(topic, detail) {
  events.dispatchEvent(new CustomEvent(topic, { detail }));
  tellOthers(topic, detail);
}

export function listen(topic, listener, options) {
  events.addEventListener(topic, ({ detail }) => listener(detail), options);
}

/** Resolves to the other tabs that are open. */
export async function rollCall() {
  const present = new Set();
  listen("present", (tab) => present.add(tab), { signal: AbortSignal.timeout(ROLL_CALL_TIME) });
  tellOthers("roll call");
  await pause(ROLL_CALL_TIME);
  return present;
}

listen("roll call", () => tellOthers("present", thisTab));
