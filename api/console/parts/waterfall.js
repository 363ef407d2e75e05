// The picture of one Turn: a row for each Operation, with its waits and Attempts along one axis of time.

import { h } from "../lib/dom.js";
import { dollars, duration, plural, unmasked } from "../lib/format.js";
import { evidence } from "./evidence.js";
import { icon } from "./icons.js";
import { signalForm } from "./waits.js";

const ICONS = {
  model: "model",
  summary: "model",
  tool: "tool",
  agent: "agent",
  step: "workflow",
  timer: "clock",
  event: "clock",
};
const LEGEND = {
  model: "Model",
  tool: "Tool",
  agent: "Child",
  step: "Workflow",
  person: "A person",
  idle: "Waiting",
  bad: "Failed or lost",
};

export const legend = () =>
  h(
    "div",
    { class: "legend" },
    Object.entries(LEGEND).map(([tone, label]) => h("small", null, h("i", { class: `bar ${tone}` }), label)),
  );

export function cost({ tokens, usd }) {
  return [tokens && plural(tokens, "token"), usd && dollars(usd)].filter(Boolean).join(" · ");
}

/** As [tone, from, to, label], the later drawn over the earlier. One with no `to` is still going. */
function spans({ kind, decision, attempts, outcomes, created_at: created, resolved_at: resolved }) {
  const found = [["idle", created, resolved, "Waiting"]];
  if (decision) found.push(["person", decision.requested_at, decision.decided_at ?? resolved, "Waiting for approval"]);
  for (const { number, purpose, recorded_at: from, ended_at: to } of attempts) {
    const outcome = outcomes.find((each) => each.attempt === number);
    const tone = outcome && outcome.disposition !== "succeeded" ? "bad" : kind === "summary" ? "model" : kind;
    found.push([tone, from, to ?? resolved, `Attempt ${number}${purpose === "reconcile" ? ", reconciling" : ""}`]);
  }
  return found;
}

function particulars(operation) {
  const child = operation.child_session_id;
  return h(
    "div",
    { class: "stack" },
    operation.summary && h("pre", null, unmasked(operation.summary)),
    evidence(operation),
    operation.kind === "event" && !operation.resolved_at && signalForm(operation),
    h(
      "small",
      null,
      h("code", null, operation.id),
      operation.detached && " · outlives its Turn",
      child && [" · ", h("a", { href: `#/sessions/${child}/timeline` }, "Open the child Session")],
    ),
  );
}

/** Entries for `keyed`. `rows` keeps each row's heading, so that its bars can move while its particulars stay. */
export function waterfall(turn, operations, rows) {
  const start = new Date(turn.started_at);
  const ends = [turn.completed_at, ...operations.map((each) => each.resolved_at ?? turn.completed_at)];
  const end = Math.max(...ends.map((each) => (each ? new Date(each) : Date.now())), +start + 1);
  const length = (from, to) => Math.max((to ? new Date(to) : end) - new Date(from), 0);
  const percent = (ms) => `${(100 * ms) / (end - start)}%`;
  const bar = ([tone, from, to, label]) => {
    const style = { left: `min(${percent(length(start, from))}, 100% - 3px)`, width: percent(length(from, to)) };
    return h("i", { class: `bar ${tone}`, style, title: `${label}: ${duration(length(from, to))}` });
  };
  const axis = () =>
    h(
      "div",
      { class: "axis" },
      h(
        "div",
        null,
        [0, 0.5, 1].map((share) => h("small", null, duration(share * (end - start)))),
      ),
    );
  const row = (operation) => {
    const heading = rows.get(operation.id) ?? rows.set(operation.id, h("summary")).get(operation.id);
    const tries = operation.attempts.length > 1 && h("small", null, `×${operation.attempts.length}`);
    heading.replaceChildren(
      h(
        "span",
        { class: `name ${operation.kind}` },
        icon(ICONS[operation.kind]),
        h("span", null, operation.name),
        tries,
      ),
      h("span", { class: "track" }, spans(operation).map(bar)),
      h("small", null, duration(length(operation.created_at, operation.resolved_at))),
      h("small", { class: "wide" }, cost(operation)),
    );
    return [operation.id, operation, () => h("details", { class: "operation" }, heading, particulars(operation))];
  };
  return [["axis", end, axis], ...operations.map(row)];
}
