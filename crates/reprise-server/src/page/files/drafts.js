// What has been typed and not sent. Each tab has its own draft for a chat, and takes over one whose tab has gone.

import { draftOwners, moveDraft, saveDraft } from "./store.js";
import { formerTab, listen, rollCall, tellOthers, thisTab } from "./tabs.js";

const drafts = new Map();

/** Chats that have no question yet share one key, so the next such chat finds the draft. */
export function draftOf(chat) {
  const key = chat.isNew ? "" : chat.id;
  if (!drafts.has(key)) drafts.set(key, new Draft(key));
  return drafts.get(key);
}

// A tab that is busy or frozen misses the roll call. It then stores its draft again, so each of the two has one.
listen("adopted", ({ key, owner }) => {
  const draft = drafts.get(key);
  if (owner === thisTab) draft.change({ ...draft });
});

class Draft {
  text = "";
  attachments = [];
  /** Those of a chat that is not stored yet. */
  settings = {};
  /** The texts of the questions that are being edited, by their ids. */
  edits = {};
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

  /** Without a text, the question is no longer being edited. */
  edit(question, text) {
    const { [question]: _, ...others } = this.edits;
    this.change({ edits: text === undefined ? others : { ...others, [question]: text } });
  }

  /** Takes over the draft of a tab that was closed or reloaded, unless the user has begun another. */
  async adopt() {
    const isUntouched = () => this.isEmpty && Object.keys({ ...this.settings, ...this.edits }).length === 0;
    const owners = (await draftOwners(this.#key)).filter((tab) => tab !== thisTab);
    if (!isUntouched() || owners.length === 0) return;
    const present = await rollCall();
    const gone = owners.filter((tab) => !present.has(tab));
    const owner = gone.includes(formerTab) ? formerTab : gone[0];
    if (!owner) return;
    Object.assign(this, await moveDraft(this.#key, owner, thisTab, isUntouched));
    tellOthers("adopted", { key: this.#key, owner });
  }
}
