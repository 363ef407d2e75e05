// All that waits for this person.

import { api } from "../lib/api.js";
import { h, keyed } from "../lib/dom.js";
import { repeat } from "../lib/repeat.js";
import { needCard } from "../parts/needs.js";
import { button, empty, page } from "../parts/widgets.js";

const PAGE = 20;
const MAX_SHOWN = 1000;

export async function inboxView({ me, signal }) {
  const list = h("div", { class: "stack" });
  let [limit, shown] = [PAGE, null];

  async function refresh() {
    const { items, next } = await api.get("inbox", { limit });
    // New cards go last, so that none can slide under a pointer that is on its way to Approve.
    const place = (item) => (shown?.includes(item.id) ? shown.indexOf(item.id) : MAX_SHOWN);
    shown = items.sort((a, b) => place(a) - place(b)).map((item) => item.id);
    const nothing = () =>
      empty("check", "Nothing needs you", "Approvals, unknown outcomes and spent budgets will appear here.");
    const card = (item) => [item.id + item.need, item, () => needCard(item, me, () => refreshNow(), { linked: true })];
    keyed(list, items.length ? items.map(card) : [["empty", null, nothing]]);
    showMore.hidden = !next || limit === MAX_SHOWN;
  }

  function extend() {
    limit = Math.min(limit + PAGE, MAX_SHOWN);
    refreshNow();
  }

  const showMore = button("Show more", extend, { class: "more" });
  await refresh();
  const refreshNow = repeat(refresh, () => (document.hidden ? 30_000 : 2000), signal);
  return page("Inbox", "Work that is waiting for a person. It holds no process while it waits.", list, showMore);
}
