// The message box, with its attachments and the buttons to send and to stop.

import { readAttachment, showAttachments } from "./attachments.js";
import { chooseOnClick, find, notify, submitOnEnter } from "./dom.js";

/** Send and Stop take each other's place, so a click on one within this time of a click on the other is a slip. */
const DOUBLE_CLICK_TIME = 500;

export class Composer {
  #input = find("#composer textarea");
  #draft;
  /** Ends when the files that were last given have been read. */
  #reading = Promise.resolve();
  #lastClick = { button: null, time: 0 };

  /** `send` gets a draft that is not blank, and clears it if it is taken. */
  constructor({ send, stop }) {
    submitOnEnter(this.#input);
    this.#input.oninput = () => this.#draft.change({ text: this.#input.value });
    find("#composer").onsubmit = async (event) => {
      event.preventDefault();
      const draft = this.#draft;
      await this.#reading;
      if (draft === this.#draft && (draft.text.trim() || draft.attachments.length)) send(draft);
    };
    find("#send").onclick = (event) => {
      if (this.#isSlip(event)) event.preventDefault();
    };
    find("#stop").onclick = (event) => {
      if (!this.#isSlip(event)) stop();
    };

    chooseOnClick(find("#attach"), find("#files"), (files) => this.#attach(files));
    this.#input.onpaste = (event) => {
      // Text from a word processor comes with a picture of itself.
      if (!event.clipboardData.types.includes("text/plain")) this.#attach([...event.clipboardData.files]);
    };
    document.ondragover = document.ondrop = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop") this.#attach([...event.dataTransfer.files]);
    };
  }

  #isSlip({ currentTarget: button, detail: clicks, timeStamp: time }) {
    const last = this.#lastClick;
    if (clicks > 0 && last.button && last.button !== button && time - last.time < DOUBLE_CLICK_TIME) return true;
    if (clicks > 0) this.#lastClick = { button, time };
    return false;
  }

  #attach(files) {
    const draft = this.#draft;
    this.#reading = this.#reading.then(async () => {
      const results = await Promise.allSettled(files.map(readAttachment));
      notify(results.flatMap(({ reason }) => reason?.message ?? []).join(" "));
      draft.change({ attachments: [...draft.attachments, ...results.flatMap(({ value }) => value ?? [])] });
      this.show(this.#draft);
    });
  }

  show(draft) {
    // What was typed while the page was loading is the first draft.
    if (!this.#draft && this.#input.value) draft.change({ text: this.#input.value });
    this.#draft = draft;
    if (this.#input.value !== draft.text) this.#input.value = draft.text;
    showAttachments(find("#composer .attachments"), draft.attachments, (attachments) => {
      draft.change({ attachments });
      this.show(draft);
      this.focus();
    });
  }

  showRunning(isRunning) {
    const [going, coming] = isRunning ? [find("#send"), find("#stop")] : [find("#stop"), find("#send")];
    // The button that started or stopped the answer is about to go.
    const isLosingFocus = isRunning && !going.hidden && document.activeElement.matches("body, main button");
    if (document.activeElement === going || isLosingFocus) this.focus();
    [going.hidden, coming.hidden] = [true, false];
  }

  /** On a phone that would bring up the keyboard, over the answer. */
  focus() {
    if (!matchMedia("(pointer: coarse)").matches) this.#input.focus();
  }
}
