// Work that goes on while a view is shown.

import { ApiError } from "./api.js";

export async function whenVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Run `refresh` every `intervalMs()`, one run at a time. Gives a function that asks for a run at once. */
export function repeat(refresh, intervalMs, signal) {
  let wake;
  let wanted = false;
  (async () => {
    while (!signal.aborted) {
      if (!wanted) {
        await new Promise((resolve) => {
          const timer = setTimeout(resolve, intervalMs());
          wake = () => resolve(clearTimeout(timer));
        });
      }
      wanted = false;
      // The shell says when the runtime is away, and the next run makes up for this one.
      if (!signal.aborted) await refresh().catch((error) => error instanceof ApiError || reportError(error));
    }
  })();
  const now = () => {
    wanted = true;
    wake();
  };
  document.addEventListener("visibilitychange", () => document.hidden || now(), { signal });
  return now;
}
