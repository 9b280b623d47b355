// Markdown, which the server turns into elements. Until it has, and whenever it cannot, the text is shown as it is.

import { render } from "./api.js";
import { copyOnClick, fromTemplate, pause } from "./dom.js";

const [HTML, MATHML] = ["http://www.w3.org/1999/xhtml", "http://www.w3.org/1998/Math/MathML"];
/** The elements that stand in a template of their name. */
const FRAMED = ["pre", "table"];
/** A growing text is rendered again after this time, or after thrice as long as it last took. */
const INTERVAL = 80;
/** One request at a time leaves the browser's few connections to the answers. */
let queue = Promise.resolve();

function build(tree, outer = HTML) {
  if (typeof tree === "string") return tree;
  const { tag, attributes = {}, children } = tree;
  const isMaths = tag === "math" || (outer === MATHML && /^(m|semantics|annotation)/.test(tag));
  const node = document.createElementNS(isMaths ? MATHML : HTML, tag);
  for (const [name, value] of Object.entries(attributes)) {
    // The page's policy forbids the attribute, but not the property.
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  for (const child of children) node.append(build(child, node.namespaceURI));
  if (!FRAMED.includes(tag)) return node;

  const frame = fromTemplate(tag);
  frame.append(node);
  if (tag === "pre") {
    frame.querySelector(".language").textContent = attributes["data-language"];
    // With its last line ending, a command would run as soon as it is pasted.
    copyOnClick(frame.querySelector("button"), () => node.textContent.replace(/\n$/, ""));
  }
  return frame;
}

/** Changes the children of `parent` from the trees `old` to `trees`. What stays the same keeps its selection and scrolling. */
function patch(parent, old, trees) {
  const nodes = [...parent.childNodes];
  trees.forEach((tree, index) => {
    const [node, before] = [nodes[index], old[index]];
    const head = ({ tag, attributes }) => JSON.stringify([tag, attributes]);
    if (tree === before) return;
    if (!node) parent.append(build(tree, parent.namespaceURI));
    else if (typeof tree === "string" && typeof before === "string" && tree.startsWith(before)) {
      node.appendData(tree.slice(before.length));
    } else if (tree.tag && head(tree) === head(before)) {
      patch(FRAMED.includes(tree.tag) ? node.lastChild : node, before.children, tree.children);
    } else node.replaceWith(build(tree, parent.namespaceURI));
  });
  for (const node of nodes.slice(trees.length)) node.remove();
}

const plain = (text) => ({ tag: "p", attributes: { class: "plain" }, children: [text] });

export class Prose {
  #container;
  #wanted = { text: "", isGrowing: false };
  /** What was last rendered, or null if that failed. */
  #rendered = this.#wanted;
  /** The blocks that more text will not change, and the text that they stand for. */
  #settled = { blocks: 0, text: "" };
  /** The tree of each block that is shown. */
  #shown = [];
  #work;

  constructor(container) {
    this.#container = container;
  }

  /** Shows a text without asking the server, unless there is something on show already. */
  preview(text) {
    if (this.#shown.length === 0 && text) this.#replace(0, [plain(text)]);
  }

  /** Resolves when the text is shown. */
  show(text, isGrowing) {
    const isSame = text === this.#wanted.text && isGrowing === this.#wanted.isGrowing;
    if (!isSame) this.#wanted = { text, isGrowing };
    if (this.#rendered !== this.#wanted) this.#work ??= this.#catchUp().finally(() => (this.#work = null));
    return this.#work;
  }

  async #catchUp() {
    for (let wanted; wanted !== this.#wanted; ) {
      const start = performance.now();
      queue = queue.then(() => {
        wanted = this.#wanted;
        return this.#render(wanted);
      });
      await queue;
      if (wanted.isGrowing) await pause(Math.max(INTERVAL, 3 * (performance.now() - start)));
    }
  }

  async #render(wanted) {
    const { text, isGrowing } = wanted;
    if (!text.startsWith(this.#settled.text)) this.#settled = { blocks: 0, text: "" };
    // At its end it is rendered whole, as it will be when it is opened again.
    const kept = isGrowing ? this.#settled : { blocks: 0, text: "" };
    const rest = text.slice(kept.text.length);
    try {
      const { blocks, settled } = rest ? await render(rest) : { blocks: [], settled: { blocks: 0, lines: 0 } };
      this.#replace(kept.blocks, blocks);
      const lines = rest.split("\n", settled.lines).map((line) => `${line}\n`);
      this.#settled = { blocks: kept.blocks + settled.blocks, text: kept.text + lines.join("") };
      this.#rendered = wanted;
    } catch {
      this.#replace(this.#settled.blocks, [plain(text.slice(this.#settled.text.length))]);
      this.#rendered = null;
    }
  }

  /** Puts blocks in the place of those from `start` on. */
  #replace(start, blocks) {
    const trees = [...this.#shown.slice(0, start), ...blocks];
    patch(this.#container, this.#shown, trees);
    this.#shown = trees;
  }
}
