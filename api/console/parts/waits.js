// Why a running Turn is not working, when the reason is not in this person's inbox.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { asJson } from "../lib/format.js";
import { notice } from "./transcript.js";
import { field, form, toast } from "./widgets.js";

export function signalForm({ session_id: session, name }) {
  const send = async ({ payload }) => {
    await api.post(`sessions/${session}/signals/${name}`, asJson(payload));
    toast(`${name} was sent`);
  };
  return form(
    send,
    { class: "row end" },
    field("Payload, as JSON or text", h("input", { name: "payload" })),
    h("button", null, "Send signal"),
  );
}

/** An entry for `keyed`, if the Operation is such a wait. */
export function wait(operation) {
  const { id, kind, name, decision } = operation;
  const code = (text) => h("code", null, text);
  if (decision?.state === "pending" && decision.role) {
    return [
      id,
      null,
      () =>
        notice(
          "warn",
          "approval",
          "Waiting for someone else with the role ",
          code(decision.role),
          " to decide. It is in their inbox.",
        ),
    ];
  }
  if (kind === "event") {
    return [
      id,
      null,
      () =>
        h(
          "div",
          { class: "card stack" },
          notice("", "clock", "Waiting for the signal ", code(name), "."),
          signalForm(operation),
        ),
    ];
  }
  return kind === "timer" && [id, null, () => notice("", "clock", "Waiting for a timer.")];
}
