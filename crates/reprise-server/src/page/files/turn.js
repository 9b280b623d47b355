// One question on the screen, and the answer that is chosen for it.

import { answer } from "./answering.js";
import { showAttachments } from "./attachments.js";
import { hasAnswer } from "./conversation.js";
import { copyOnClick, fromTemplate, say, submitOnEnter } from "./dom.js";
import { draftOf } from "./drafts.js";
import { Prose } from "./prose.js";

const ENDINGS = {
  unfinished: "Unfinished",
  stopped: "Stopped",
  capped: "Cut short by the limit on tokens",
  full: "Cut short: the context is full",
};

export class Turn {
  node = fromTemplate("turn");
  /** Whether it is on the screen or close to it. Only then is its Markdown rendered. */
  isNear = false;
  #chat;
  #question;
  #reply;
  #text = new Prose(this.#part(".answer"));
  #reasoning = new Prose(this.#part(".reasoning"));
  #draws = 0;
  /** All that decided what was last shown. */
  #state;

  constructor(chat, question) {
    [this.#chat, this.#question] = [chat, question];
    say(this.#part(".question p"), question.content);
    showAttachments(this.#part(".question .attachments"), question.attachments);
    this.#part(".edit").onclick = () => this.#edit(question.content).focus();
    this.#part(".regenerate").onclick = this.#part(".retry").onclick = () => answer(chat, question);
    this.#part(".make-room").onclick = () => answer(chat, question, { makesRoom: true });
    this.#part(".include").onclick = () => chat.configure({ leftOut: undefined });
    this.#part(".thought").ontoggle = () => this.draw();
    copyOnClick(this.#part(".copy"), () => this.#reply.content);
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }

  /** Opens the editor, whose text is kept as a draft. Returns its box. */
  #edit(text) {
    const [chat, question, editor] = [this.#chat, this.#question, fromTemplate("editor")];
    const input = editor.querySelector("textarea");
    let attachments;
    const keep = (kept) => {
      attachments = kept;
      showAttachments(editor.querySelector(".attachments"), kept, keep);
    };
    const close = () => {
      draftOf(chat).edit(question.id);
      editor.remove();
      this.#part(".question").hidden = false;
      this.#part(".edit").focus({ preventScroll: true });
    };
    keep(question.attachments);
    input.value = text;
    input.oninput = () => draftOf(chat).edit(question.id, input.value);
    submitOnEnter(input);
    editor.onreset = close;
    editor.onkeydown = ({ key, isComposing }) => {
      if (key === "Escape" && !isComposing) close();
    };
    editor.onsubmit = async (event) => {
      event.preventDefault();
      if (!input.value.trim() && attachments.length === 0) return;
      close();
      await chat.running?.stop();
      answer(chat, chat.add(question.parent, { role: "user", content: input.value, attachments }));
    };
    this.#part(".question").hidden = true;
    this.#part(".question").after(editor);
    return input;
  }

  /** Shows all but the answer's text. `place` says where the turn stands among those that go into the prompt. */
  update(reply, { isLeftOut, isLastLeftOut, isFirstKept }) {
    const edited = draftOf(this.#chat).edits[this.#question.id];
    if (edited !== undefined && !this.#part(".editor")) this.#edit(edited);
    const branches = [this.#question.parent, this.#question.id].map((id) => this.#chat.children(id).length);
    const text = [reply?.id, reply?.content.length, reply?.reasoning.length, reply?.ending, reply?.error];
    const state = JSON.stringify([
      branches,
      text,
      reply?.usage,
      Boolean(reply) && this.#chat.running?.reply === reply,
      isLeftOut,
      isLastLeftOut,
      isFirstKept,
    ]);
    if (state === this.#state) return;
    this.#state = state;

    if (reply !== this.#reply && this.#reply) {
      for (const part of [".answer", ".reasoning"]) this.#part(part).replaceWith(this.#part(part).cloneNode(false));
      [this.#text, this.#reasoning] = [new Prose(this.#part(".answer")), new Prose(this.#part(".reasoning"))];
    }
    this.#reply = reply;
    const { ending = "unfinished", error, detail, usage, model, content } = reply ?? {};
    const isRunning = this.#isRunning();
    this.node.classList.toggle("running", isRunning);
    this.node.classList.toggle("left-out", isLeftOut);
    this.#part(".divider").hidden = !isLastLeftOut;
    this.#part(".unsent").hidden = isRunning || hasAnswer({ answer: reply });

    const isFull = ["full", "overflow"].includes(ending) && !isFirstKept;
    this.#part(".failure").hidden = isRunning || !(error || isFull);
    say(this.#part(".error"), error || (isFull ? "The answer ran into the end of the model's context." : ""));
    say(this.#part(".detail p"), detail);
    this.#part(".detail").hidden = !detail;
    this.#part(".make-room").hidden = !isFull;
    this.#part(".retry").hidden = !error;
    this.#part(".regenerate").hidden = Boolean(error);
    this.#part(".copy").hidden = !content;
    say(this.#part(".ending"), ENDINGS[ending]);
    this.#showUsage(usage, model);
    this.#showBranches(this.#part(".question .branches"), this.#question);
    this.#showBranches(this.#part(".receipt .branches"), reply);
    this.draw();
  }

  #isRunning() {
    return Boolean(this.#reply) && this.#chat.running?.reply === this.#reply;
  }

  #showUsage(usage, model) {
    this.#part(".usage").hidden = !usage;
    if (!usage) return;
    const { reused, computed, speed, why } = usage;
    this.#part(".usage").title = model ?? "";
    this.#part(".bar span").style.width = `${(100 * reused) / (reused + computed)}%`;
    say(this.#part(".reused"), `${reused.toLocaleString()} reused`);
    say(this.#part(".computed"), `${computed.toLocaleString()} computed`);
    say(this.#part(".why"), why ? `(${why})` : "");
    say(this.#part(".speed"), speed ? `${speed.toFixed(1)} tokens/s` : "");
  }

  #showBranches(group, message) {
    const siblings = message ? this.#chat.children(message.parent) : [];
    const [previous, position, next] = group.children;
    const index = siblings.indexOf(message);
    group.hidden = siblings.length < 2;
    say(position, `${index + 1} / ${siblings.length}`);
    for (const [button, sibling] of [
      [previous, siblings[index - 1]],
      [next, siblings[index + 1]],
    ]) {
      button.ariaDisabled = !sibling;
      button.onclick = sibling ? () => this.#chat.choose(sibling) : null;
    }
  }

  /** Shows the answer's text, and its reasoning if that is unfolded. */
  async draw() {
    const { content = "", reasoning = "" } = this.#reply ?? {};
    const [isRunning, draw] = [this.#isRunning(), ++this.#draws];
    const isGrowing = isRunning && this.#reply.ending === "unfinished";
    this.#part(".thought").hidden = !reasoning.trim();
    say(this.#part(".thought summary"), isRunning && !content ? "Reasoning…" : "Reasoning");
    if (!isRunning) {
      this.#text.preview(content);
      this.#reasoning.preview(reasoning);
    }
    this.isNear ||= isRunning;
    if (!this.isNear) return;
    const work = [this.#text.show(content, isGrowing)];
    if (this.#part(".thought").open) work.push(this.#reasoning.show(reasoning, isGrowing && !content));
    if (isRunning || work.some(Boolean)) this.node.ariaBusy = "true";
    await Promise.all(work);
    if (!isRunning && draw === this.#draws) this.node.ariaBusy = null;
  }
}
