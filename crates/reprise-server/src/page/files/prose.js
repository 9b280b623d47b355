// The Markdown that models write, as DOM nodes. Nothing is parsed as HTML, so text stays text.

/** Deeper nesting is shown as it is written. */
const MAX_DEPTH = 12;

const FENCE = /^( *)(`{3,}|~{3,})[^`]*$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;

// Spans are bounded, so that marks which never close cost little.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-\/:-@\[-`\{-~])/,
    /(?<!`)(?<ticks>`+)(?!`)(?<code>.{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^\[\]]{1,500})\]\((?<target>(?:[^\s\(\)]|\([^\s\(\)]*\)){1,2000})\)/,
    /(?<url>https?:\/\/[^\s<>]*[^\s<>.,;:!?'"*\)\]])/,
    /(?<mark>\*{1,3}|~~|(?<![\p{L}\p{N}_])_{1,3})(?<inner>[^\s*_].{0,2000}?)(?<![\s*_])\k<mark>(?![*_]|(?<=_)[\p{L}\p{N}])/u,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gsu",
);

function element(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

/** An image becomes a link too, since loading it would tell its host what the model wrote. */
function link(label, href) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return null;
  return element("a", label, { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}

function span({ escaped, code, label, target, url, mark, inner }, depth) {
  if (escaped) return escaped;
  if (code) return element("code", [code]);
  if (label) return link(spans(label, depth + 1), target);
  if (url) return link([url], url);
  const children = spans(inner, depth + 1);
  if (mark === "~~") return element("del", children);
  if (mark.length === 1) return element("em", children);
  return element("strong", mark.length === 2 ? children : [element("em", children)]);
}

function spans(text, depth = 0) {
  const nodes = [];
  let end = 0;
  for (const found of depth < MAX_DEPTH ? text.matchAll(SPAN) : []) {
    nodes.push(text.slice(end, found.index), span(found.groups, depth) ?? found[0]);
    end = found.index + found[0].length;
  }
  return [...nodes, text.slice(end)];
}

const indent = (line) => line.match(/^ */)[0].length;
const outdent = (line, width) => line.slice(Math.min(width, indent(line)));

/** Removes and returns the lines at the front that pass the test. */
function takeWhile(lines, test) {
  const end = lines.findIndex((line, index) => !test(line, index));
  return lines.splice(0, end < 0 ? lines.length : end);
}

/** A fence that is still open runs to the end, as it does while an answer streams. */
function codeBlock(lines) {
  const [, margin, fence] = lines.shift().match(FENCE);
  const closes = (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());
  const code = takeWhile(lines, (line) => !closes(line)).map((line) => outdent(line, margin.length));
  lines.shift();
  return element("pre", [element("code", [code.join("\n")])]);
}

function list(lines, depth) {
  const [, margin, start] = lines[0].match(ITEM);
  const items = [];
  for (let item; (item = lines[0]?.match(ITEM)) && !item[2] === !start; ) {
    const first = lines.shift().slice(item[0].length);
    const rest = takeWhile(lines, (line) => !line.trim() || indent(line) > margin.length + 1);
    items.push(element("li", blocks([first, ...rest.map((line) => outdent(line, item[0].length))], depth + 1)));
  }
  return start ? element("ol", items, { start }) : element("ul", items);
}

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function isTable(head, rule) {
  return head.includes("|") && rule?.includes("|") && cells(rule).every((cell) => /^:?-+:?$/.test(cell));
}

function table(lines) {
  const [head, rule, ...body] = takeWhile(lines, (line) => line.includes("|")).map(cells);
  const cell = (tag, text, column) => {
    const node = element(tag, spans(text));
    if (rule[column]?.endsWith(":")) node.style.textAlign = rule[column].startsWith(":") ? "center" : "end";
    return node;
  };
  const row = (tag) => (texts) => element("tr", texts.map((text, column) => cell(tag, text, column)));
  const parts = [element("thead", [row("th")(head)]), element("tbody", body.map(row("td")))];
  return element("div", [element("table", parts)], { className: "table" });
}

function paragraph(lines) {
  const opensBlock = (line, index) =>
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line)) || isTable(line, lines[index + 1]);
  const own = takeWhile(lines, (line, index) => index === 0 || (line.trim() && !opensBlock(line, index)));
  return element("p", spans(own.join("\n")));
}

/** Takes one block off the front of the lines. */
function block(lines, depth) {
  const [line, next] = lines;
  if (depth >= MAX_DEPTH) return paragraph(lines);
  if (FENCE.test(line)) return codeBlock(lines);
  if (HEADING.test(line)) {
    const [, level, text] = lines.shift().match(HEADING);
    return element(`h${Math.min(level.length + 1, 6)}`, spans(text));
  }
  if (RULE.test(line)) {
    lines.shift();
    return element("hr");
  }
  if (QUOTE.test(line)) {
    const quoted = takeWhile(lines, (line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
    return element("blockquote", blocks(quoted, depth + 1));
  }
  if (ITEM.test(line)) return list(lines, depth);
  return isTable(line, next) ? table(lines) : paragraph(lines);
}

function blocks(lines, depth) {
  const nodes = [];
  while (lines.length) {
    if (lines[0].trim()) nodes.push(block(lines, depth));
    else lines.shift();
  }
  return nodes;
}

/** Shows the text in the container. Blocks that have not changed stay, and so does a selection in them. */
export function render(container, text) {
  const nodes = blocks(text.split(/\r?\n/), 0);
  const shown = [...container.children];
  nodes.forEach((node, index) => {
    if (!shown[index]) container.append(node);
    else if (!shown[index].isEqualNode(node)) shown[index].replaceWith(node);
  });
  shown.slice(nodes.length).forEach((node) => node.remove());
}
