// A Session's timeline tab: its budget, and its Turns, newest first.

import { api } from "../lib/api.js";
import { fill, h, keyed } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { repeat } from "../lib/repeat.js";
import { limited, meters, raiseForm } from "../parts/budget.js";
import { icon } from "../parts/icons.js";
import { notice } from "../parts/transcript.js";
import { cost, legend, waterfall } from "../parts/waterfall.js";
import { badge, empty, more, time, toast } from "../parts/widgets.js";

const TURNS_PER_PAGE = 20;
const OPEN_AT_FIRST = 3;
const OPERATIONS_PER_PAGE = 200;
const MAX_OPERATIONS = 1000;

class TurnCard {
  #heading = h("summary");
  #body = h("div", { class: "waterfall" });
  #rows = new Map();
  #page = null;
  #limit = OPERATIONS_PER_PAGE;

  constructor(path, open) {
    this.path = path;
    const load = () => this.update(this.turn, this.prompt).catch((error) => toast(error.message, "bad"));
    this.node = h("details", { class: "card turn", open }, this.#heading, this.#body);
    this.node.addEventListener("toggle", () => this.#page || load());
  }

  get #settled() {
    return this.#page?.turn.completed_at && this.#page.operations.every((each) => each.resolved_at);
  }

  async update(turn, prompt) {
    Object.assign(this, { turn, prompt });
    if (this.#settled) return;
    if (this.node.open && turn.started_at) await this.#load();
    this.#draw();
  }

  async #load() {
    this.#page = await api.get(`${this.path}/turns/${this.turn.id}/timeline`, { limit: this.#limit });
    this.turn = this.#page.turn;
  }

  #draw() {
    const { turn } = this;
    const { operations = [], next } = this.#page ?? {};
    const total = (name) => (next ? 0 : operations.reduce((sum, each) => sum + (each[name] ?? 0), 0));
    const tokens = total("tokens") || (turn.usage?.input_tokens ?? 0) + (turn.usage?.output_tokens ?? 0);
    const took =
      turn.started_at && duration(Math.max(new Date(turn.completed_at ?? Date.now()) - new Date(turn.started_at), 0));
    const figures = [took, cost({ tokens, usd: total("usd") })].filter(Boolean).join(" · ");
    fill(
      this.#heading,
      icon("chevron"),
      h("strong", null, `Turn ${turn.position}`),
      h("span", { class: "prompt", dir: "auto" }, this.prompt),
      h("small", null, figures, turn.started_at && h("span", { class: "wide" }, " · ", time(turn.started_at))),
      badge(turn.state),
    );
    const loadAll = async () => {
      this.#limit = MAX_OPERATIONS;
      await this.#load();
      this.#draw();
    };
    const rest = () =>
      this.#limit < MAX_OPERATIONS
        ? more("Show more steps", next, loadAll)
        : notice("", "alert", "The API pages through the rest.");
    keyed(this.#body, [
      turn.failure && ["failure", null, () => notice("bad", "alert", turn.failure.message)],
      ...(operations.length ? waterfall(turn, operations, this.#rows) : []),
      !turn.started_at && ["unstarted", null, () => h("p", { class: "muted" }, "It has not started.")],
      next && ["rest", this.#limit, rest],
    ]);
  }
}

export async function timelineTab({ signal, view, showState }) {
  const { id } = view.session;
  const path = `sessions/${id}`;
  const [budgetBox, list] = [
    h("section", { class: "card stack", "aria-label": "Budget" }),
    h("div", { class: "stack" }),
  ];
  const [cards, prompts] = [new Map(), new Map()];
  let olderMessages;

  /** A page of Turns, each named by its first message if that is among the messages read so far. */
  async function load(after) {
    const [page, said] = await Promise.all([
      api.get(`${path}/turns`, { order: "desc", limit: TURNS_PER_PAGE, after }),
      api.get(`${path}/messages`, { order: "desc", limit: 5 * TURNS_PER_PAGE, after: after && olderMessages }),
    ]);
    if (after || !cards.size) olderMessages = said.next;
    for (const each of said.messages) if (each.role === "user") prompts.set(each.turn_id, each.text.slice(0, 200));
    const updates = page.turns.map((turn, index) => {
      if (!cards.has(turn.id)) cards.set(turn.id, new TurnCard(path, !after && index < OPEN_AT_FIRST));
      return cards.get(turn.id).update(turn, prompts.get(turn.id));
    });
    await Promise.all(updates);
    const newestFirst = [...cards.values()].sort((a, b) => b.turn.position - a.turn.position);
    keyed(list, [
      cards.size
        ? ["legend", null, legend]
        : [
            "empty",
            null,
            () => empty("sessions", "No Turns yet", "Each message starts one, and its steps are drawn here."),
          ],
      ...newestFirst.map((card) => [card.turn.id, null, () => card.node]),
    ]);
    return page.next;
  }

  async function loadBudget() {
    const budget = await api.get(`${path}/budget`);
    const limits = limited(budget).map((metric) => budget[metric].limit);
    const raise = () =>
      h(
        "details",
        null,
        h("summary", { class: "link" }, "Raise the budget"),
        raiseForm(id, budget, () => refreshNow()),
      );
    keyed(budgetBox, [
      ["meters", budget, () => meters(budget)],
      limits.length > 0 && view.session.state === "open" && ["raise", limits, raise],
    ]);
  }

  async function refresh() {
    const latest = await api.get(path);
    if (latest.active_turn || latest.session.updated_at !== view.session.updated_at)
      await Promise.all([load(), loadBudget()]);
    showState((view = latest));
  }

  const [next] = await Promise.all([load(), loadBudget()]);
  const refreshNow = repeat(refresh, () => (document.hidden ? 30_000 : view.active_turn ? 1000 : 3000), signal);
  return h(
    "div",
    { class: "scroller" },
    h("div", { class: "page" }, budgetBox, list, more("Show earlier Turns", next, load)),
  );
}
