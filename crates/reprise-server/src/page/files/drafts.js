// What has been typed and not sent. Each tab has its own draft for a chat, and takes over one whose tab has gone.

import { draftOwners, moveDraft, saveDraft } from "./store.js";
import { formerTab, rollCall, thisTab } from "./tabs.js";

const drafts = new Map();

/** Chats that have no question yet share one key, so the next such chat finds the draft. */
export function draftOf(chat) {
  const key = chat.isNew ? "new" : chat.id;
  if (!drafts.has(key)) drafts.set(key, new Draft(key));
  return drafts.get(key);
}

class Draft {
  text = "";
  attachments = [];
  /** Those of a chat that is not stored yet. */
  settings = {};
  #key;

  constructor(key) {
    this.#key = key;
  }

  get isEmpty() {
    return !this.text && this.attachments.length === 0;
  }

  /** The parts are saved apart, so that a keystroke does not write a picture again. */
  change(parts) {
    Object.assign(this, parts);
    for (const [part, value] of Object.entries(parts)) saveDraft(this.#key, thisTab, part, value);
  }

  /** Takes over the draft of a tab that was closed or reloaded, unless the user has begun another. */
  async adopt() {
    const isUntouched = () => this.isEmpty && Object.keys(this.settings).length === 0;
    const owners = (await draftOwners(this.#key)).filter((tab) => tab !== thisTab);
    if (!isUntouched() || owners.length === 0) return;
    const present = await rollCall();
    const gone = owners.filter((tab) => !present.has(tab));
    const owner = gone.includes(formerTab) ? formerTab : gone[0];
    if (owner) Object.assign(this, await moveDraft(this.#key, owner, thisTab, isUntouched));
  }
}
