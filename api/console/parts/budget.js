// A Session's budget: its meters, and the form that raises it.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, dollars, duration } from "../lib/format.js";
import { field, form, toast } from "./widgets.js";

const METRICS = {
  tokens: ["Tokens", count],
  usd: ["Dollars", dollars],
  steps: ["Steps", count],
  seconds: ["Working time", (seconds) => duration(seconds * 1000)],
};

// Less would not cover one more model call.
const MIN_ADDED_TOKENS = 10_000;

export const limited = (budget) => Object.keys(METRICS).filter((metric) => budget[metric].limit != null);

function meter(metric, { spent, reserved, limit, uncertain }) {
  const [label, shown] = METRICS[metric];
  const share = (name, amount) =>
    h("i", { class: name, style: { width: `${Math.min((100 * amount) / limit, 100)}%` } });
  const range = { role: "meter", "aria-label": label, "aria-valuemax": limit, "aria-valuenow": Math.min(spent, limit) };
  const notes = [
    limit ? `of ${shown(limit)}` : "no limit",
    reserved && `${shown(reserved)} reserved`,
    uncertain && `${shown(uncertain)} uncertain`,
  ];
  return h(
    "div",
    { class: `meter ${limit && spent + reserved >= 0.9 * limit ? "warn" : ""}` },
    h("small", null, label),
    h("div", null, h("strong", null, shown(spent)), " ", h("small", null, notes.filter(Boolean).join(" · "))),
    limit && h("div", { class: "gauge", ...range }, share("spent", spent), share("reserved", reserved)),
  );
}

export function meters(budget, metrics = Object.keys(METRICS)) {
  return h(
    "div",
    { class: "meters" },
    metrics.map((metric) => meter(metric, budget[metric])),
  );
}

function parsed(metric, text) {
  // Commas only in threes, so that a decimal comma is refused and not read as many times more.
  const thousands = /^[1-9]\d{0,2}(,\d{3})+(?!\d)/;
  const plain = text.replace(/[\s_$]/g, "").replace(thousands, (whole) => whole.replaceAll(",", ""));
  const [, digits, suffix] = plain.toLowerCase().match(/^(\d*\.?\d+)([km]?)$/) ?? [];
  if (!digits) throw new Error(`"${text}" is not an amount. Write one such as 50,000, 50k or 2.50.`);
  const amount = digits * ({ k: 1e3, m: 1e6 }[suffix] ?? 1);
  return metric === "tokens" || metric === "steps" ? Math.round(amount) : amount;
}

/** With `reason`, which says what ran out, that limit starts at double or more. */
export function raiseForm(sessionId, budget, done, reason = "") {
  async function raise(typed) {
    const amounts = Object.entries(typed)
      .filter(([, text]) => text.trim())
      .map(([metric, text]) => [metric, parsed(metric, text)]);
    await api.post(`sessions/${sessionId}/budget`, Object.fromEntries(amounts));
    toast("The budget is raised");
    done();
  }
  const metrics = limited(budget);
  const input = (metric) => {
    const { limit } = budget[metric];
    const value =
      reason &&
      (metrics.length === 1 || reason.includes(metric)) &&
      limit + Math.max(limit, metric === "tokens" ? MIN_ADDED_TOKENS : 0);
    return field(
      `New limit (${metric})`,
      h("input", { name: metric, value: value || null, placeholder: count(limit), inputmode: "decimal" }),
    );
  };
  return form(raise, { class: "row end" }, metrics.map(input), h("button", { class: "primary" }, "Raise budget"));
}
