// What the chat knows of one Session, kept current. The runtime holds all of it, which is why a reload loses nothing.

import { api } from "./api.js";
import { LiveText } from "./live_text.js";
import { repeat } from "./repeat.js";
import { follow } from "./stream.js";

const PAGE = 50;
const MAX_PAGES_IN_A_TURN = 20;
const ENDINGS = /^turn\.(succeeded|failed|cancelled)$/;

export class Conversation {
  messages = [];
  /** By ID. */
  turns = new Map();
  /** What waits for this person, in the Session or its descendants. */
  needs = [];
  /** The running Turn's unfinished Operations, where they may explain a wait that nothing in `needs` does. */
  unfinished = [];
  /** The text of Inputs sent from this page, by Turn. The transcript has one only once its Turn starts. */
  sent = new Map();
  older = null;
  #live = new Map();
  #ended = new Set();
  #olderTurns = null;

  constructor(view, isWorkflow, changed) {
    this.isWorkflow = isWorkflow;
    this.view = view;
    this.path = `sessions/${view.session.id}`;
    this.changed = changed;
  }

  get active() {
    return this.view.active_turn;
  }

  /** Whether the running Turn waits for a person, a signal or the clock, and not for work. */
  get waiting() {
    const idle =
      this.unfinished.length > 0 && this.unfinished.every(({ kind }) => kind === "event" || kind === "timer");
    return idle || this.needs.length > 0 || this.active?.state === "waiting_for_approval";
  }

  /** The text being written, as [Turn ID, text] pairs. */
  get writing() {
    return [...this.#live].map(([id, live]) => {
      const replies = this.messages.filter((each) => each.turn_id === id && each.role === "assistant");
      return [id, live.beyond(replies.map((each) => each.text))];
    });
  }

  async open(signal) {
    await Promise.all([this.loadOlder(), this.#loadNeeds()]);
    const inActive = (message) => this.active && message?.turn_id === this.active.id;
    for (let pages = 1; this.older && inActive(this.messages[0]) && pages < MAX_PAGES_IN_A_TURN; pages++) {
      await this.loadOlder();
    }
    // A running Turn is read again from its start, since its text so far is in the stream alone.
    const { cursor } = this.messages.find(inActive) ?? this.view.recent_events?.at(-1) ?? {};
    // A tool call has no event of its own, so a busy Turn is polled as well.
    const intervalMs = () => (!this.active ? 15_000 : this.waiting || document.hidden ? 3000 : 800);
    this.refresh = repeat(() => this.#refresh(), intervalMs, signal);
    if (["open", "closing"].includes(this.view.session.state)) {
      follow(this.view.session.id, cursor, (type, data) => this.#hear(type, data), signal);
    }
  }

  async loadOlder() {
    const latest = { order: "desc", limit: PAGE };
    const [page, turns] = await Promise.all([
      api.get(`${this.path}/messages`, { ...latest, after: this.older }),
      this.turns.size && !this.#olderTurns ? {} : api.get(`${this.path}/turns`, { ...latest, after: this.#olderTurns }),
    ]);
    this.messages.unshift(...page.messages.reverse());
    for (const turn of turns.turns ?? []) this.turns.set(turn.id, turn);
    [this.older, this.#olderTurns] = [page.next, turns.next];
  }

  #hear(type, data) {
    if (type === "reset") {
      this.#live.delete(data.turn_id);
    } else if (type === "chunk" || type === "delta") {
      if (!this.#live.has(data.turn_id)) this.#live.set(data.turn_id, new LiveText());
      this.#live.get(data.turn_id).add(data);
    } else {
      if (ENDINGS.test(data.kind)) this.#ended.add(data.turn_id);
      this.refresh();
    }
    this.changed();
  }

  async #refresh() {
    const ended = [...this.#ended].slice(0, PAGE);
    // In this order, so that a Turn is never seen as over before its last message has come.
    const view = await api.get(this.path);
    const turns = await Promise.all(ended.map((id) => api.get(`${this.path}/turns/${id}`)));
    await Promise.all([this.#loadNewer(), this.#loadNeeds(view)]);
    this.view = view;
    for (const turn of turns) {
      this.turns.set(turn.id, turn);
      for (const each of [this.#ended, this.#live, this.sent]) each.delete(turn.id);
    }
    if (this.#ended.size) this.refresh();
    this.changed();
  }

  async #loadNewer() {
    let after = this.messages.at(-1)?.cursor;
    do {
      const page = await api.get(`${this.path}/messages`, { after });
      this.messages.push(...page.messages);
      after = page.next;
    } while (after);
  }

  async #loadNeeds({ session, active_turn: turn } = this.view) {
    this.needs = (await api.get("inbox", { session_id: session.id })).items.reverse();
    const othersDecide = turn?.state === "waiting_for_approval" && !this.needs.length;
    const wanted = turn && (othersDecide || this.isWorkflow);
    const { operations = [] } = wanted ? await api.get(`${this.path}/turns/${turn.id}/timeline`) : {};
    this.unfinished = operations.filter((each) => !each.resolved_at);
  }
}
