// The turns on the screen, and where it is scrolled to.

import { hasAnswer } from "./conversation.js";
import { find } from "./dom.js";
import { Turn } from "./turn.js";

/** The reader is at the end within so many pixels of it. */
const SLACK = 24;
/** In milliseconds. */
const SETTLING_TIME = 1000;
const [main, list] = [find("main"), find("#turns")];

export class Transcript {
  /** By their questions, and by their nodes. */
  #turns = new Map();
  #byNode = new WeakMap();
  #isFollowing = true;
  /** The arrow that was last used to walk between branches, and where it was on the screen. */
  #arrow;
  #nearness = new IntersectionObserver(
    (entries) => {
      // The lowest come first, since a chat opens at its end.
      for (const { target, isIntersecting } of entries.reverse()) {
        const turn = this.#byNode.get(target);
        turn.isNear = isIntersecting;
        if (isIntersecting) turn.draw();
      }
    },
    { root: main, rootMargin: "150% 0px" },
  );

  constructor() {
    // Only the reader's scrolling up ends the following. Text that grows or a message box that does so must not.
    let last = { top: 0, height: 0, view: 0 };
    const measure = () => ({ top: main.scrollTop, height: main.scrollHeight, view: main.clientHeight });
    const note = () => {
      const now = measure();
      const hasShrunk = now.height - now.view < last.height - last.view;
      if (now.top < last.top && !hasShrunk) this.#isFollowing = false;
      else if (now.height - now.top - now.view < SLACK) this.#isFollowing = true;
      last = now;
    };
    main.onscroll = note;
    const sizes = new ResizeObserver(() => {
      note();
      if (this.#isFollowing) main.scrollTop = main.scrollHeight;
      else this.#keepArrowInPlace();
      last = measure();
    });
    sizes.observe(main);
    sizes.observe(list);
    // Someone who unfolds or edits something wants to see that, and not the end.
    const notice = ({ target }) => {
      if (target.closest("summary, .edit, .branches")) this.#isFollowing = false;
      const [button, turn] = [target.closest(".branches button"), target.closest("article")];
      this.#arrow = button && {
        index: [...list.children].indexOf(turn),
        name: button.ariaLabel,
        top: button.getBoundingClientRect().top,
        time: performance.now(),
      };
    };
    list.addEventListener("click", notice, { capture: true });
  }

  /** Another branch is longer or shorter, and is rendered a moment later. The arrow stays under the user's hand. */
  #keepArrowInPlace() {
    const { index, name, top, time } = this.#arrow ?? {};
    const button = list.children[index]?.querySelector(`[aria-label="${name}"]`);
    if (!button || performance.now() - time > SETTLING_TIME) return;
    button.focus({ preventScroll: true });
    main.scrollTop += button.getBoundingClientRect().top - top;
  }

  follow() {
    this.#arrow = null;
    this.#isFollowing = true;
    main.scrollTop = main.scrollHeight;
  }

  show(chat) {
    const turns = chat.turns();
    const shown = new Set(turns.map(({ question }) => question));
    for (const [question, { node }] of this.#turns) {
      if (shown.has(question)) continue;
      this.#nearness.unobserve(node);
      this.#turns.delete(question);
      node.remove();
    }
    const lastLeftOut = turns.findIndex(({ question }) => question.id === chat.settings.leftOut);
    const firstAnswered = turns.findIndex((turn, index) => index > lastLeftOut && hasAnswer(turn));
    turns.forEach(({ question, answer }, index) => {
      const isFirstKept = firstAnswered < 0 || index === firstAnswered;
      const place = { isLeftOut: index <= lastLeftOut, isLastLeftOut: index === lastLeftOut, isFirstKept };
      (this.#turns.get(question) ?? this.#add(chat, question)).update(answer, place);
    });
    if (!this.#isFollowing) this.#keepArrowInPlace();
  }

  /** A new turn is always the last, since a question's earlier turns never change. */
  #add(chat, question) {
    const turn = new Turn(chat, question);
    this.#turns.set(question, turn);
    this.#byNode.set(turn.node, turn);
    this.#nearness.observe(turn.node);
    list.append(turn.node);
    return turn;
  }

  /** Shows the new text of an answer. */
  grow(reply) {
    for (const [{ id }, turn] of this.#turns) if (id === reply.parent) turn.draw();
  }

  /** Renders what could not be while the server was away. */
  redraw() {
    for (const turn of this.#turns.values()) if (turn.isNear) turn.draw();
  }
}
