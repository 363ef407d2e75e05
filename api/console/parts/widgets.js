// The small pieces that every view uses.

import { fill, h } from "../lib/dom.js";
import { fromNow, words } from "../lib/format.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;
const TONES = {
  good: ["succeeded", "approved", "allowed", "completed"],
  busy: ["open", "running", "closing"],
  warn: ["waiting_for_approval", "requires_approval", "unknown", "pending", "needs_you"],
  bad: ["failed", "failed_definite", "denied", "expired"],
};

export const toasts = h("div", { class: "toasts", role: "status" });

export function toast(text, tone = "good") {
  const node = h("div", { class: `toast ${tone}` }, icon(tone === "good" ? "check" : "alert"), text);
  fill(toasts, node);
  setTimeout(() => node.remove(), TOAST_MS);
}

export function badge(state) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(state)) ?? "";
  return h("span", { class: `badge ${tone}` }, state === "failed_definite" ? "failed" : words(state));
}

export function time(moment) {
  return h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, fromNow(moment));
}

setInterval(() => document.querySelectorAll("time").forEach((node) => fill(node, fromNow(node.dateTime))), 30_000);

/** A listener that runs `action` once at a time, and reports its failure. */
function guarded(action, report) {
  return async (event) => {
    event.preventDefault();
    const node = event.currentTarget;
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await action(event);
    } catch (error) {
      report(error.message);
    } finally {
      node.ariaBusy = null;
    }
  };
}

export function button(label, action, attributes) {
  const onclick = guarded(action, (message) => toast(message, "bad"));
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export function iconButton(name, label, action) {
  return button(icon(name), action, { class: "quiet square", "aria-label": label, title: label });
}

/** `submit` gets the fields, and the button that was pressed, by name. A refusal shows in the form, which keeps its values. */
export function form(submit, attributes, ...children) {
  const problem = h("p", { class: "problem", role: "alert" });
  const action = ({ target, submitter }) => {
    fill(problem);
    return submit(Object.fromEntries(new FormData(target, submitter)));
  };
  return h(
    "form",
    { ...attributes, onsubmit: guarded(action, (message) => fill(problem, message)) },
    children,
    problem,
  );
}

export const field = (label, control) => h("label", { class: "field" }, h("span", null, label), control);

export function select(attributes, options, chosen) {
  return h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

export function empty(iconName, title, ...advice) {
  return h("div", { class: "empty" }, icon(iconName), h("h2", null, title), h("p", null, advice));
}

export function failure(error, retry) {
  if (error.status === 404)
    return empty("search", error.message, "It may have been erased, or belong to someone else.");
  const advice = error.status === 0 && [
    "Is ",
    h("code", null, "agentruntime serve"),
    " running? Your Sessions are safe. ",
  ];
  return empty("alert", error.message, advice, h("br"), button("Try again", retry));
}

export function page(title, lead, ...children) {
  return h("div", { class: "page" }, h("header", null, h("h1", null, title), h("p", null, lead)), children);
}

export function table(headings, body) {
  const head = h(
    "thead",
    null,
    h(
      "tr",
      null,
      headings.map((each) => h("th", { scope: "col" }, each)),
    ),
  );
  return h("div", { class: "card flush" }, h("table", { class: "list" }, head, body));
}

/** A button that fetches the page after `next` with `load`, which gives the `next` of that page. */
export function more(label, next, load) {
  async function loadNext() {
    next = await load(next);
    node.hidden = !next;
  }
  const node = button(label, loadNext, { class: "more", hidden: !next });
  return node;
}

export function copier(label, text) {
  // Pages served over plain HTTP from another machine have no clipboard.
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied"));
  return navigator.clipboard && iconButton("copy", label, copy);
}
