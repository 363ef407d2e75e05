// Signs in, then shows the view that the address names.

import { ApiError, api, connection } from "./lib/api.js";
import { credentials } from "./lib/credentials.js";
import { h } from "./lib/dom.js";
import { applyTheme } from "./lib/theme.js";
import { shell } from "./parts/shell.js";
import { empty, failure } from "./parts/widgets.js";
import { agentView, agentsView } from "./views/agents.js";
import { homeView } from "./views/home.js";
import { inboxView } from "./views/inbox.js";
import { referenceView } from "./views/reference.js";
import { sessionView } from "./views/session.js";
import { sessionsView } from "./views/sessions.js";
import { redeemLink, signInView } from "./views/sign_in.js";

// A view takes {me, query, signal} and the address's groups, and gives a node. `signal` aborts when it is left.
const ROUTES = [
  [/^\/?$/, "New chat", homeView],
  [/^\/inbox$/, "Inbox", inboxView],
  [/^\/sessions$/, "Sessions", sessionsView],
  [/^\/sessions\/(\w+)(?:\/(chat|timeline|artifacts))?$/, "Session", sessionView],
  [/^\/agents$/, "Agents", agentsView],
  [/^\/agents\/(\w+)$/, "Agent", agentView],
  [/^\/api$/, "API", referenceView],
  [/^/, "Not found", () => empty("search", "There is no such page", h("a", { href: "#/" }, "Start a chat"))],
];

let leaving = new AbortController();

async function show(frame, me) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, search] = location.hash.slice(1).split("?");
  const [pattern, title, view] = ROUTES.find(([each]) => each.test(path));
  frame.leave(path, title);
  let node;
  try {
    node = await view({ me, signal, query: new URLSearchParams(search) }, ...path.match(pattern).slice(1));
  } catch (error) {
    if (!(error instanceof ApiError)) reportError(error);
    node = failure(error, () => show(frame, me));
  }
  if (!signal.aborted) frame.enter(node);
}

async function start() {
  applyTheme();
  if (location.pathname.endsWith("/docs")) {
    return document.body.replaceChildren(h("main", { class: "alone" }, await referenceView()));
  }
  let me;
  addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());
  const problem = await redeemLink();
  try {
    me = credentials.token && (await api.get("me"));
  } catch (error) {
    if (error.status !== 401) throw error;
    return document.body.replaceChildren(signInView(problem ?? "Your sign-in has expired or was revoked."));
  }
  if (!me) return document.body.replaceChildren(signInView(problem));
  me.admin = me.roles.includes("admin");
  connection.addEventListener("refused", () => location.reload(), { once: true });
  const frame = shell(me);
  document.body.replaceChildren(frame.node);
  addEventListener("hashchange", () => location.hash.startsWith("#code=") || show(frame, me));
  await show(frame, me);
}

start().catch((error) => document.body.replaceChildren(failure(error, () => location.reload())));
