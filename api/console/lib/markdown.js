// Markdown as DOM. Only the parser's tokens are used: HTML stays text, and an image becomes a link that loads nothing.

import { lexer } from "../vendor/marked/marked.esm.js";
import { h, keyed } from "./dom.js";

// The parser recurses, and is slow on some inputs, so anything longer is shown as it is.
const MAX_PARSED_CHARACTERS = 200_000;
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&nbsp;": "\u00a0" };

const unescaped = (text) => text.replace(/&#?\w+;/g, (entity) => ENTITIES[entity] ?? entity);
const inside = (token) => token.tokens.map(render);
const wrapped = (tag) => (token) => h(tag, null, inside(token));
const verbatim = (text) => h("p", { class: "verbatim" }, text);

function link(token, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(token.href)) return children;
  const href = unescaped(token.href);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
}

function table({ header, rows, align }) {
  const row = (tag, cells) =>
    h(
      "tr",
      null,
      cells.map((cell, index) => h(tag, { style: { textAlign: align[index] ?? "" } }, inside(cell))),
    );
  const body = h(
    "tbody",
    null,
    rows.map((cells) => row("td", cells)),
  );
  return h("div", { class: "scrolls", tabindex: 0 }, h("table", null, h("thead", null, row("th", header)), body));
}

const RENDERERS = {
  blockquote: wrapped("blockquote"),
  br: () => h("br"),
  checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  code: ({ text }) => h("pre", { tabindex: 0 }, h("code", null, text)),
  codespan: ({ text }) => h("code", null, text),
  del: wrapped("del"),
  em: wrapped("em"),
  escape: ({ text }) => text,
  heading: (token) => h(`h${Math.min(token.depth + 1, 6)}`, null, inside(token)),
  hr: () => h("hr"),
  html: ({ raw, block }) => (block ? verbatim(raw.trimEnd()) : raw),
  image: (token) => link(token, `Image: ${token.text || token.href}`),
  link: (token) => link(token, inside(token)),
  list: ({ ordered, start, items }) => h(ordered ? "ol" : "ul", { start: ordered && start }, items.map(wrapped("li"))),
  paragraph: wrapped("p"),
  space: () => null,
  def: () => null,
  strong: wrapped("strong"),
  table,
  text: (token) => (token.tokens ? inside(token) : unescaped(token.text)),
};

function render(token) {
  return RENDERERS[token.type] ? RENDERERS[token.type](token) : token.raw;
}

/** Draw `text` in `node`. Blocks that have not changed stay, so text can be selected while more arrives. */
export function markdown(text, node = h("div", { class: "prose" })) {
  const asItIs = [["all", text, () => verbatim(text)]];
  try {
    const blocks = () =>
      lexer(text, { gfm: true, breaks: true }).filter(({ type }) => type !== "space" && type !== "def");
    const entry = (token, index) => [index, token.raw, () => h("div", { dir: "auto" }, render(token))];
    keyed(node, text.length > MAX_PARSED_CHARACTERS ? asItIs : blocks().map(entry));
  } catch {
    keyed(node, asItIs);
  }
  return node;
}
