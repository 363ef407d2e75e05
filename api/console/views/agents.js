// Agents and workflows, their revisions, and Policies.

import { ApiError, api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../parts/icons.js";
import { loadPolicies, policyEditor, rules } from "../parts/policy.js";
import { empty, more, page, time } from "../parts/widgets.js";

const TOOLS_NAMED = 6;

export function noAgents() {
  return empty(
    "agent",
    "This app has no Agents",
    "List one in ",
    h("code", null, "App(agents=[...])"),
    " and serve it again.",
  );
}

export function toolNames({ tools }) {
  const rest = tools.length > TOOLS_NAMED && h("small", null, `and ${tools.length - TOOLS_NAMED} more`);
  return h(
    "div",
    { class: "chips" },
    tools.slice(0, TOOLS_NAMED).map((name) => h("code", { class: "tag" }, name)),
    rest,
  );
}

const outline = (agent) => `${agent.kind === "agent" ? agent.model_profile : "Workflow"} · revision ${agent.revision}`;

function agentCard(agent) {
  return h(
    "a",
    { class: "card choice", href: `#/agents/${agent.id}` },
    h("strong", { class: "row" }, icon(agent.kind), agent.name),
    h("small", null, outline(agent)),
    agent.description && h("p", null, agent.description),
    toolNames(agent),
  );
}

function policyCard(policy) {
  const heading = h(
    "div",
    { class: "row" },
    h("strong", null, policy.name),
    h("small", null, `revision ${policy.revision} · `, time(policy.created_at)),
  );
  return h("div", { class: "card stack" }, heading, rules(policy));
}

export async function agentsView({ me }) {
  const [agents, policies] = await Promise.all([api.all("agents", "agents"), me.admin && loadPolicies()]);
  const none = h(
    "p",
    { class: "muted" },
    "There are none, so each tool's own declaration stands. Open an Agent to give it a Policy.",
  );
  const dashboard = h("a", { href: me.dashboard_url, target: "_blank", rel: "noopener noreferrer" }, "Ray dashboard");
  return page(
    "Agents",
    ["What this runtime can run. ", me.dashboard_url && ["Its processes are in the ", dashboard, "."]],
    agents.length ? h("div", { class: "grid" }, agents.map(agentCard)) : noAgents(),
    policies && [h("h2", null, "Policies"), policies.length ? policies.map(policyCard) : none],
  );
}

function revisionCard(revision, inUse) {
  const tool = ({ name, description, input_schema: schema }) =>
    h(
      "details",
      null,
      h("summary", null, h("code", { class: "tag" }, name), " ", description),
      h("pre", null, JSON.stringify(schema ?? {}, null, 2)),
    );
  return h(
    "details",
    { class: "card turn", open: inUse },
    h(
      "summary",
      null,
      icon("chevron"),
      h("strong", null, `Revision ${revision.revision}`),
      h("span", { class: "prompt" }, revision.model_profile),
      h("small", null, time(revision.created_at)),
      inUse && h("span", { class: "badge good" }, "current"),
    ),
    h(
      "div",
      { class: "stack" },
      h("h3", null, "Instructions"),
      h("pre", null, revision.instructions),
      revision.tools?.length > 0 && [h("h3", null, "Tools"), revision.tools.map(tool)],
    ),
  );
}

async function adminSections(agent) {
  const list = h("div", { class: "stack" });
  async function load(after) {
    const { revisions, next } = await api.get(`admin/agents/${agent.id}/revisions`, { after });
    list.append(...revisions.map((each) => revisionCard(each, each.revision_id === agent.revision_id)));
    return next;
  }
  const [next, policies] = await Promise.all([load(), loadPolicies()]);
  return [
    h("h2", null, "Policy"),
    h(
      "p",
      { class: "muted" },
      "It takes effect at once, in running Sessions and their children too. The stricter of it and a tool's declaration wins.",
    ),
    policyEditor(
      agent,
      policies.find((each) => each.name === agent.name),
    ),
    h("h2", null, "Revisions"),
    list,
    more("Show earlier revisions", next, load),
  ];
}

export async function agentView({ me }, id) {
  const agent = (await api.all("agents", "agents")).find((each) => each.id === id);
  if (!agent) throw new ApiError("there is no such Agent", 404);
  const links = [
    h("a", { class: "button primary", href: `#/?agent=${agent.name}` }, "New chat"),
    h("a", { class: "button", href: `#/sessions?agent=${agent.name}` }, "Its Sessions"),
  ];
  const rest = me.admin
    ? await adminSections(agent)
    : [toolNames(agent), h("p", { class: "muted" }, "An admin can see its revisions and Policy.")];
  return page(agent.name, agent.description ?? outline(agent), h("div", { class: "row" }, links), rest);
}
