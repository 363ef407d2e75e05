// One Session: its heading, what can be done to it, and its three tabs.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../parts/icons.js";
import { badge, button, copier, toast } from "../parts/widgets.js";
import { artifactsTab } from "./artifacts.js";
import { chatTab } from "./chat.js";
import { timelineTab } from "./timeline.js";

const TABS = { chat: ["Chat", chatTab], timeline: ["Timeline", timelineTab], artifacts: ["Artifacts", artifactsTab] };

function menu(session, agent) {
  const path = `sessions/${session.id}`;
  const reloadAfter = (action) => () =>
    api.post(`${path}/${action}`).then(() => dispatchEvent(new Event("hashchange")));
  const fork = async () => (location.hash = `#/sessions/${(await api.post(`${path}/fork`)).id}`);
  async function erase() {
    if (!confirm("Erase this Session, its children and their artifacts? This cannot be undone.")) return;
    await api.delete(path);
    location.hash = "#/sessions";
    toast("The Session is erased");
  }
  const open = session.state === "open";
  const outdated = open && agent && agent.revision_id !== session.agent_revision_id;
  return [
    h("button", { class: "quiet square", popovertarget: "actions", "aria-label": "Actions", title: "Actions" }, "⋯"),
    h(
      "div",
      { id: "actions", class: "menu", popover: true },
      outdated && button(`Upgrade to revision ${agent.revision}`, reloadAfter("upgrade")),
      button("Fork", fork),
      open && button("Close", reloadAfter("close")),
      button("Erase…", erase, { class: "danger" }),
    ),
  ];
}

export async function sessionView(context, id, tab = "chat") {
  const [view, agents] = await Promise.all([api.get(`sessions/${id}`), api.all("agents", "agents")]);
  const agent = agents.find((each) => each.id === view.session.agent_id);
  const state = h("span");
  const showState = ({ session, active_turn: turn }) => fill(state, badge(turn?.state ?? session.state));
  const link = ([name, [label]]) =>
    h("a", { href: `#/sessions/${id}/${name}`, "aria-current": name === tab && "page" }, label);
  const heading = h(
    "header",
    null,
    h("h1", { class: "row" }, icon(agent?.kind ?? "agent"), h("span", null, agent?.name ?? "Sub-agent")),
    showState(view),
    h("small", { class: "row wide" }, h("code", null, id), copier("Copy the Session's ID", id)),
    h("nav", { class: "tabs", "aria-label": "Session" }, Object.entries(TABS).map(link)),
    menu(view.session, agent),
  );
  return h("div", { class: "session" }, heading, await TABS[tab][1]({ ...context, view, agent, showState }));
}
