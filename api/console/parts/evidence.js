// What is known of an Operation: its approval, Attempts and Outcomes, in order of time.

import { h } from "../lib/dom.js";
import { badge } from "./widgets.js";

const RETRIES = {
  never: "It is never sent twice.",
  reconcile: "If it is interrupted, its reconciler is asked.",
  deduplicated: "It is safe to send again.",
};

function facts({ decision, attempts, outcomes }) {
  const found = [];
  if (decision) {
    found.push([decision.requested_at, `Approval requested${decision.role ? ` from a ${decision.role}` : ""}.`]);
    if (decision.decided_at)
      found.push([decision.decided_at, badge(decision.state), decision.decided_by && ` by ${decision.decided_by}`]);
  }
  for (const { number, purpose, contract, recorded_at: at } of attempts) {
    found.push([
      at,
      `Attempt ${number} `,
      purpose === "reconcile" ? "asked the reconciler." : `began. ${RETRIES[contract.retry]}`,
    ]);
    found.push(...outcomes.filter((each) => each.attempt === number).map(outcomeFact));
  }
  found.push(...outcomes.filter((each) => !each.attempt).map(outcomeFact));
  return found.sort(([a], [b]) => new Date(a) - new Date(b));
}

function outcomeFact({ observed_at: at, disposition, evidence, settled_by: by }) {
  return [at, badge(disposition), " ", by ? `Settled by ${by}.` : evidence];
}

export function evidence(operation) {
  const line = ([at, ...what]) =>
    h(
      "li",
      null,
      h("small", { title: new Date(at).toLocaleString() }, new Date(at).toLocaleTimeString()),
      h("span", null, what),
    );
  return h("ol", { class: "evidence" }, facts(operation).map(line));
}
