// Numbers, times and states as people read them.

const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto", style: "short" });
const UNITS = Object.entries({ year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60 });

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (state) => state.replaceAll("_", " ");
export const dollars = (usd) => `$${usd && usd < 0.1 ? Number(usd.toPrecision(2)) : usd.toFixed(2)}`;

export function fromNow(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, each]) => Math.abs(seconds) >= each) ?? [];
  return unit ? relative.format(Math.round(seconds / size), unit) : seconds > 5 ? "within a minute" : "just now";
}

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  const steps = [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
    ["s", 1000],
  ];
  const [unit, size] = steps.find(([, each]) => ms >= each);
  return `${Number((ms / size).toFixed(1))} ${unit}`;
}

export function bytes(size) {
  if (size < 1024) return `${size} B`;
  return size < 2 ** 20 ? `${(size / 1024).toFixed(1)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}

/** Marks that would reorder or hide the text around them are shown as escapes, so that what is approved is what is read. */
export const unmasked = (text) =>
  text.replace(
    /[\0-\b\v\f\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]/g,
    (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** What a person typed, as JSON: itself if it parses, and else as a string. */
export function asJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    return JSON.stringify(text.trim() || null);
  }
}
