// A card for each thing that needs a person, with what it takes to deal with it. The inbox and the chat share them.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { asJson, unmasked } from "../lib/format.js";
import { limited, meters, raiseForm } from "./budget.js";
import { evidence } from "./evidence.js";
import { icon } from "./icons.js";
import { button, field, form, time, toast } from "./widgets.js";

const summary = (item) => h("pre", null, unmasked(item.summary));

function approval(item, me, done) {
  const decide = (decision) => async () => {
    await api.post(`approvals/${item.id}/decide`, { decision }).finally(done);
    toast(`${item.name} was ${decision}`);
  };
  const buttons = [button("Approve", decide("approved"), { class: "primary" }), button("Deny", decide("denied"))];
  return [summary(item), h("div", { class: "row" }, buttons, h("small", null, "Expires ", time(item.expires_at)))];
}

async function unknown(item, me, done) {
  async function settle({ disposition, value }) {
    const json = disposition === "succeeded" ? asJson(value) : JSON.stringify(value.trim() || null);
    await api.post(`operations/${item.id}/settle`, `{"disposition": "${disposition}", "value": ${json}}`);
    toast(`${item.name} is settled`);
    done();
  }
  const finding = (value, label) => h("button", { name: "disposition", value }, label);
  // A text area, so that Enter cannot pick a finding.
  const controls = [
    field("Its result, or why it failed (optional; the model reads this)", h("textarea", { name: "value", rows: 1 })),
    h("div", { class: "row" }, finding("succeeded", "It happened"), finding("failed_definite", "It did not happen")),
  ];
  return [
    summary(item),
    evidence(await api.get(`operations/${item.id}`)),
    h(
      "p",
      null,
      "The runtime will not guess. Look for ",
      h("code", null, item.id),
      " in the system that the tool calls.",
    ),
    me.admin
      ? form(settle, { class: "stack" }, controls)
      : h("p", { class: "muted" }, "An admin can record what happened."),
  ];
}

async function budget(item, me, done) {
  const view = await api.get(`sessions/${item.session_id}/budget`);
  return [
    h("p", null, `The Turn is paused: ${item.summary}. What is left cannot cover its next step.`),
    meters(view, limited(view)),
    raiseForm(item.session_id, view, done, item.summary),
  ];
}

function stalled(item, me, done) {
  const act = (path) => () => api.post(`sessions/${item.session_id}/${path}`).then(done);
  const buttons = [
    button("Upgrade the Session", act("upgrade")),
    button("Cancel the Turn", act(`turns/${item.turn_id}/cancel`)),
  ];
  const advice = h("p", null, "Serve the code that it began with, or declare a Migration, and it goes on.");
  return [summary(item), advice, item.principal === me.principal && h("div", { class: "row" }, buttons)];
}

const KINDS = {
  approval: ["approval", (name) => ["Allow ", name, "?"], approval],
  unknown: ["unknown", (name) => ["Did ", name, " happen?"], unknown],
  budget: ["budget", (name) => [name, " is out of budget"], budget],
  stalled: ["alert", (name) => [name, " cannot resume"], stalled],
};

export function needCard(item, me, done, { linked = false } = {}) {
  const [iconName, title, controls] = KINDS[item.need];
  const body = h("div", { class: "stack", "aria-busy": "true" });
  async function load() {
    try {
      fill(body, await controls(item, me, done));
    } catch (error) {
      fill(body, h("div", { class: "row" }, h("p", { class: "problem" }, error.message), button("Try again", load)));
    }
    body.ariaBusy = null;
  }
  load();
  const own = item.principal === me.principal;
  const link = linked && own && [" · ", h("a", { href: `#/sessions/${item.root_session_id}` }, "Open the chat")];
  const origin = h("small", null, !own && `For ${item.principal} · `, time(item.created_at), link);
  const heading = h("header", null, icon(iconName), h("h2", null, title(h("code", null, item.name))), origin);
  return h("article", { class: `card need ${item.need}` }, heading, body);
}
