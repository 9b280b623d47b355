// One question and its answer.

import { render } from "./markdown.js";

const template = document.querySelector("#turn").content.firstElementChild;

/** Enter submits, and Shift-Enter starts a line. */
export function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}

export class Turn {
  node = template.cloneNode(true);
  reasoning = "";
  answer = "";

  /** `askAgain` gets the question that is to take this turn's place. */
  constructor(question, askAgain) {
    this.question = question;
    this.node.setAttribute("aria-busy", "true");
    this.#part(".question p").textContent = question;
    this.#part(".regenerate").onclick = () => askAgain(question);

    const editor = this.#part(".editor");
    const input = this.#part("textarea");
    const edit = (isOpen) => {
      editor.hidden = !isOpen;
      this.#part(".question").hidden = isOpen;
      input.value = question;
      (isOpen ? input : this.#part(".edit")).focus();
    };
    this.#part(".edit").onclick = () => edit(true);
    editor.onreset = () => edit(false);
    editor.onkeydown = ({ key }) => {
      if (key === "Escape") edit(false);
    };
    editor.onsubmit = (event) => {
      event.preventDefault();
      if (input.value.trim()) askAgain(input.value);
    };
    submitOnEnter(input);
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }

  /** A turn that got no answer is left out, since many templates want the roles to alternate. */
  get messages() {
    const answer = { role: "assistant", content: this.answer, reasoning_content: this.reasoning || undefined };
    return this.answer || this.reasoning ? [{ role: "user", content: this.question }, answer] : [];
  }

  take({ choices, usage, timings }) {
    const { delta, finish_reason: reason } = choices?.[0] ?? {};
    this.reasoning += delta?.reasoning_content ?? "";
    this.answer += delta?.content ?? "";
    if (reason === "length") this.#part(".ending").textContent = "Cut short: the context is full";
    if (usage) this.#showUsage(usage, timings?.predicted_per_second);
  }

  #showUsage({ prompt_tokens: prompt, prompt_tokens_details: details }, speed) {
    const reused = details?.cached_tokens ?? 0;
    this.#part(".bar span").style.width = `${(100 * reused) / prompt}%`;
    this.#part(".reused").textContent = `${reused.toLocaleString()} reused`;
    this.#part(".computed").textContent = `${(prompt - reused).toLocaleString()} computed`;
    this.#part(".speed").textContent = speed ? `${speed.toFixed(1)} tokens/s` : "";
    this.#part(".usage").hidden = false;
  }

  draw() {
    this.#part("details").hidden = !this.reasoning.trim();
    render(this.#part(".reasoning"), this.reasoning);
    render(this.#part(".answer"), this.answer);
  }

  end({ wasStopped, error }) {
    this.draw();
    this.node.removeAttribute("aria-busy");
    if (wasStopped) this.#part(".ending").textContent = "Stopped";
    else if (error) Object.assign(this.#part(".error"), { hidden: false, textContent: error.message });
  }
}
