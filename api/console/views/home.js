// Choosing an Agent and saying the first thing to it. The Session is opened only then.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { composer, sendButton } from "../parts/composer.js";
import { icon } from "../parts/icons.js";
import { noAgents, toolNames } from "./agents.js";

const LAST_AGENT = "agentruntime.agent";

export async function homeView({ query }) {
  const agents = await api.all("agents", "agents");
  if (!agents.length) return noAgents();
  const wanted = query.get("agent") ?? localStorage.getItem(LAST_AGENT);
  let chosen = agents.find((each) => each.name === wanted) ?? agents[0];
  const box = composer("new", async ({ parts, key }) => {
    const session = await api.post(
      "sessions",
      { agent_revision_id: chosen.revision_id },
      `${key}-${chosen.revision_id}`,
    );
    await api.post(`sessions/${session.id}/inputs`, { parts }, `${key}-${session.id}`);
    localStorage.setItem(LAST_AGENT, chosen.name);
    location.hash = `#/sessions/${session.id}`;
  });
  function choose(agent) {
    chosen = agent;
    box.offer(`Message ${agent.name}`, sendButton());
  }
  const choice = (agent) =>
    h(
      "label",
      { class: "card choice" },
      h("input", {
        type: "radio",
        name: "agent",
        "aria-label": agent.name,
        checked: agent === chosen,
        onchange: () => choose(agent),
      }),
      h("strong", { class: "row" }, icon(agent.kind), agent.name),
      h("p", null, agent.description ?? agent.model_profile),
      toolNames(agent),
    );
  choose(chosen);
  return h(
    "div",
    { class: "page home" },
    h(
      "header",
      null,
      h("h1", null, "What shall we work on?"),
      h("p", null, "Every step is recorded. Reload the page or kill the runtime, and the work carries on."),
    ),
    box.node,
    h("div", { class: "grid", role: "radiogroup", "aria-label": "Agent" }, agents.map(choice)),
  );
}
