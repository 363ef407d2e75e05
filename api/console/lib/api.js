// Calls to the public API.

import { credentials } from "./credentials.js";

const TIMEOUT_MS = 60_000;

/** Fires `up` and `down` as the runtime answers or does not, `refused` for a 401, and `changed` after a command. */
export const connection = new EventTarget();
const announce = (name) => connection.dispatchEvent(new Event(name));

export class ApiError extends Error {
  /** `status` is 0 when there was no answer. */
  constructor(message, status) {
    super(message[0].toUpperCase() + message.slice(1));
    this.status = status;
  }

  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export async function request(path, { headers, signal, ...options } = {}) {
  let response;
  try {
    response = await fetch(`v1/${path}`, {
      ...options,
      cache: "no-store",
      signal: signal ?? AbortSignal.timeout(TIMEOUT_MS),
      headers: { authorization: `Bearer ${credentials.token}`, ...headers },
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    announce("down");
    throw new ApiError("the runtime is not answering", 0);
  }
  announce(response.status > 501 ? "down" : "up");
  if (response.ok) return response;
  if (response.status === 401) announce("refused");
  const envelope = await response.json().catch(() => null);
  throw new ApiError(envelope?.error?.message ?? `the runtime answered with ${response.status}`, response.status);
}

/** An Idempotency-Key. `crypto.randomUUID` is missing from pages served over plain HTTP. */
export const newKey = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

export const api = {
  async get(path, query = {}) {
    const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
    return (await request(search.size ? `${path}?${search}` : path)).json();
  },

  /** A string is sent as it is, so JSON that a person typed keeps its big numbers. */
  async post(path, body = {}, key = newKey()) {
    const headers = { "content-type": "application/json", "idempotency-key": key };
    const text = typeof body === "string" ? body : JSON.stringify(body);
    const response = await request(path, { method: "POST", headers, body: text });
    announce("changed");
    return response.json();
  },

  async delete(path) {
    await request(path, { method: "DELETE" });
    announce("changed");
  },

  /** Up to ten full pages of a list, joined. */
  async all(path, field) {
    let page = await this.get(path, { limit: 1000 });
    for (let count = 1; page.next && count < 10; count++) {
      const more = await this.get(path, { limit: 1000, after: page.next });
      page = { ...more, [field]: [...page[field], ...more[field]] };
    }
    return page[field];
  },
};
