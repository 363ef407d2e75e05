// A Session's server-sent events, read with fetch because EventSource cannot send a token.

import { ApiError, request } from "./api.js";
import { whenVisible } from "./repeat.js";

const RETRY_MS = 1000;
// The runtime writes at least every ten seconds.
const SILENCE_MS = 30_000;
const LAST_EVENT = /^session\.(completed|cancelled|failed)$/;

async function* frames(response, heard) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done;) {
    heard();
    const whole = (rest + piece.value).split("\n\n");
    rest = whole.pop();
    for (const frame of whole) {
      yield Object.fromEntries(frame.split("\n").map((line) => line.split(/: (.*)/s, 2)));
    }
  }
}

/** Call `hear(type, data)` for all that follows `cursor`, across restarts, until the Session ends or `signal` aborts. */
export async function follow(sessionId, cursor, hear, signal) {
  while (!signal.aborted) {
    // A browser gives each host six connections, so tabs in the background must not keep theirs.
    await whenVisible();
    const attempt = new AbortController();
    const drop = () => attempt.abort();
    document.addEventListener("visibilitychange", drop, { signal: attempt.signal });
    let silence;
    const heard = () => {
      clearTimeout(silence);
      silence = setTimeout(drop, SILENCE_MS);
    };
    try {
      const headers = cursor ? { "last-event-id": cursor } : {};
      const either = AbortSignal.any([signal, attempt.signal]);
      const response = await request(`sessions/${sessionId}/stream`, { headers, signal: either });
      for await (const frame of frames(response, heard)) {
        if (!frame.event) continue;
        const data = JSON.parse(frame.data);
        cursor = frame.event === "gap" ? data.earliest_available : (frame.id ?? cursor);
        hear(frame.event, data);
        if (LAST_EVENT.test(data.kind)) return;
      }
    } catch (error) {
      if (error instanceof ApiError && !error.passing) return;
    } finally {
      clearTimeout(silence);
      drop();
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
