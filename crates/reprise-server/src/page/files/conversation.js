// One chat: a tree of messages. An edit is another question under the same answer, and a regeneration another answer under
// the same question, so neither loses anything.

import { content } from "./attachments.js";
import * as store from "./store.js";
import { newId } from "./tabs.js";

/** The parent of the first question. */
export const ROOT = "root";
const TITLE_LENGTH = 60;

/** A question without one is left out of later prompts, since many templates want the roles to alternate. */
export const hasAnswer = ({ answer }) => Boolean(answer?.content || answer?.reasoning);

export class Conversation {
  settings = {};
  /** The child that is shown, for each parent's id. Each tab has its own while the chat is open. */
  chosen = {};
  /** The answer that this tab is receiving, with a way to `stop` it. */
  running = null;
  /** Gets the message that has changed, or nothing if more has. */
  onchange = () => {};
  #messages = new Map();
  #children = new Map();

  /** A new chat is stored with its first question. */
  constructor(id) {
    this.isNew = !id;
    this.id = id || newId();
  }

  /** Takes what is stored, and resolves to whether there is such a chat. */
  async load() {
    const chat = await store.loadChat(this.id);
    if (!chat) return false;
    this.settings = chat.settings;
    this.chosen = { ...chat.chosen, ...this.chosen };
    for (const message of chat.messages) if (!this.#messages.has(message.id)) this.#insert(message);
    this.onchange();
    return true;
  }

  /** The turns of the branch that is shown. Choices are pinned, so another tab's new branch does not take its place. */
  turns() {
    const turns = [];
    for (let question = this.#shownChild(ROOT, "user"); question; ) {
      const answer = this.#shownChild(question.id, "assistant");
      turns.push({ question, answer });
      question = answer && this.#shownChild(answer.id, "user");
    }
    return turns;
  }

  #shownChild(parent, role) {
    const children = this.children(parent).filter((child) => child.role === role);
    const child = children.find(({ id }) => id === this.chosen[parent]) ?? children.at(-1);
    if (child) this.chosen[parent] = child.id;
    return child;
  }

  children(parent) {
    return this.#children.get(parent) ?? [];
  }

  /** The turns that lead to a question, whichever branch is shown, without those that are left out to make room. */
  turnsBefore(question) {
    const turns = [];
    for (let answer = this.#messages.get(question.parent); answer; ) {
      const earlier = this.#messages.get(answer.parent);
      if (earlier.id === this.settings.leftOut) break;
      turns.push({ question: earlier, answer });
      answer = this.#messages.get(earlier.parent);
    }
    return turns.reverse().filter(hasAnswer);
  }

  /** The messages of a request. */
  prompt(turns, question) {
    const asked = (question) => ({ role: "user", content: content(question) });
    const earlier = turns.flatMap(({ question, answer }) => [
      asked(question),
      { role: "assistant", content: answer.content, reasoning_content: answer.reasoning || undefined },
    ]);
    const system = this.settings.system?.trim() ? [{ role: "system", content: this.settings.system }] : [];
    return [...system, ...earlier, asked(question)];
  }

  /** Adds a message, and shows its branch. */
  add(parent, fields) {
    const message = { chat: this.id, id: newId(), parent, created: Date.now(), ...fields };
    if (this.isNew) {
      const text = message.content.trim() || message.attachments[0].name;
      const title = [...text.slice(0, 4 * TITLE_LENGTH).replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");
      store.createChat({ id: this.id, title, updated: Date.now(), settings: this.settings, chosen: {} });
      this.isNew = false;
    }
    this.#insert(message);
    store.saveMessage(message);
    store.changeChat(this.id, { updated: Date.now() });
    this.choose(message);
    return message;
  }

  /** Takes a message from another tab. */
  receive(message) {
    const known = this.#messages.get(message.id);
    if (known) Object.assign(known, message);
    else this.#insert(message);
    this.onchange(known);
  }

  #insert(message) {
    this.#messages.set(message.id, message);
    this.#children.set(message.parent, [...this.children(message.parent), message]);
  }

  choose({ id, parent }) {
    this.chosen[parent] = id;
    store.changeChat(this.id, { chosen: { [parent]: id } });
    this.onchange();
  }

  /** Changes some settings. One that is `undefined` goes back to the server's default. */
  configure(settings) {
    Object.assign(this.settings, settings);
    if (!this.isNew) store.changeChat(this.id, { settings });
    this.onchange();
  }
}
