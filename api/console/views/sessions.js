// The list of Sessions. Its filters are in the address, so that Back and a reload keep them.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { badge, empty, field, form, more, page, select, table, time } from "../parts/widgets.js";

const PAGE = 50;
const STATES = ["open", "closing", "completed", "cancelled", "failed"];

function row({ id, title, agent, state, updated_at: updated }, needs) {
  return h(
    "tr",
    null,
    h("td", { class: "grows" }, h("a", { href: `#/sessions/${id}`, dir: "auto" }, title || id)),
    h("td", { class: "wide" }, agent),
    h("td", null, badge(needs.some((item) => item.root_session_id === id) ? "needs_you" : state)),
    h("td", { class: "muted" }, time(updated)),
  );
}

function openById({ id }) {
  const [found] = id.match(/sess_[A-Za-z0-9]{16}/) ?? [];
  if (!found) throw new Error("A Session's ID is sess_ followed by 16 letters or digits.");
  location.hash = `#/sessions/${found}`;
}

export async function sessionsView({ query }) {
  const results = h("div", { class: "stack" });
  let latest;

  async function search() {
    const filters = (latest = { agent: query.get("agent"), state: query.get("state") });
    const body = h("tbody");
    async function load(after) {
      const [{ sessions, next }, inbox] = await Promise.all([
        api.get("sessions", { ...filters, limit: PAGE, after }),
        api.get("inbox"),
      ]);
      body.append(...sessions.map((each) => row(each, inbox.items)));
      return next;
    }
    const next = await load();
    if (filters !== latest) return;
    if (body.firstChild)
      fill(results, table(["Session", "Agent", "State", "Updated"], body), more("Show more", next, load));
    else if (filters.agent || filters.state)
      fill(results, empty("search", "No Session matches", "Try another Agent or state."));
    else
      fill(
        results,
        empty(
          "sessions",
          "No Sessions yet",
          h("a", { href: "#/" }, "Start a chat"),
          ", or run ",
          h("code", null, "agentruntime ask"),
          ".",
        ),
      );
  }

  function refilter(chosen) {
    query = new URLSearchParams(Object.entries(chosen).filter(([, value]) => value));
    history.replaceState(null, "", `#/sessions?${query}`);
    return search();
  }

  const [agents] = await Promise.all([api.all("agents", "agents"), search()]);
  const filter = (label, name, values) =>
    field(label, select({ name }, [["", "Any"], ...[...new Set(values)].map((each) => [each, each])], query.get(name)));
  const filters = form(
    refilter,
    { class: "row", onchange: () => filters.requestSubmit() },
    filter(
      "Agent",
      "agent",
      agents.map((each) => each.name),
    ),
    filter("State", "state", STATES),
  );
  const finder = form(
    openById,
    { class: "row" },
    field("Open by ID", h("input", { name: "id", placeholder: "sess_…" })),
  );
  return page(
    "Sessions",
    "Your conversations and workflow runs, newest first.",
    h("div", { class: "row spread top filters" }, filters, finder),
    results,
  );
}
