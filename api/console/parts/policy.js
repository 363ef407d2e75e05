// A Policy's rules, and the form that revises them.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { badge, field, form, select, toast } from "./widgets.js";

const DECISIONS = [
  ["allowed", "Allowed, as declared"],
  ["requires_approval", "Needs approval"],
  ["denied", "Denied"],
];

export const loadPolicies = () => api.all("admin/policies", "policies");

export function rules(policy) {
  return h(
    "div",
    { class: "chips" },
    policy.rules.map((rule) => h("span", { class: "chip" }, h("code", null, rule.tool_name), badge(rule.decision))),
  );
}

export function policyEditor(agent, policy) {
  const status = h("small");
  const describe = () =>
    fill(
      status,
      policy
        ? `Revision ${policy.revision} is in force.`
        : "There is no Policy yet, so each tool's own declaration stands.",
    );
  async function save(chosen) {
    const body = { rules: Object.entries(chosen).map(([name, decision]) => ({ tool_name: name, decision })) };
    policy = policy
      ? await api.post(`admin/policies/${agent.name}/revisions`, { ...body, expected_revision: policy.revision })
      : await api.post("admin/policies", { ...body, name: agent.name });
    describe();
    toast("The Policy is saved");
  }
  const decisions = new Map(policy?.rules.map((rule) => [rule.tool_name, rule.decision]));
  const names = [...new Set([...agent.tools, ...decisions.keys()])];
  const choice = (name) => field(h("code", null, name), select({ name }, DECISIONS, decisions.get(name)));
  if (!names.length) return h("p", { class: "muted" }, "It has no tools for a Policy to govern.");
  const footer = h("div", { class: "row" }, h("button", null, "Save Policy"), describe());
  return form(save, { class: "card stack" }, h("div", { class: "row" }, names.map(choice)), footer);
}
