// What surrounds every view: navigation, the inbox's count, recent Sessions, and whether the runtime is there.

import { api, connection } from "../lib/api.js";
import { credentials } from "../lib/credentials.js";
import { fill, h, keyed, onTouchScreen } from "../lib/dom.js";
import { repeat } from "../lib/repeat.js";
import { switchTheme } from "../lib/theme.js";
import { signInView } from "../views/sign_in.js";
import { icon } from "./icons.js";
import { button, iconButton, toasts } from "./widgets.js";

const RECENT_SESSIONS = 12;
const MAX_COUNTED = 99;

const entry = (href, iconName, label, ...rest) => h("a", { href }, icon(iconName), h("span", null, label), rest);

async function signOut() {
  // A token that a link made belongs to this browser alone, so it ends here. A pasted one may be in use elsewhere.
  if (credentials.saved.id) await api.delete(`admin/tokens/${credentials.saved.id}`);
  credentials.forget();
  location.reload();
}

function account(me) {
  const who = h(
    "div",
    { class: "who" },
    h("strong", null, me.principal),
    h("small", null, me.roles.join(", ") || me.tenant),
  );
  return h(
    "footer",
    null,
    who,
    iconButton("theme", "Switch between light and dark", switchTheme),
    iconButton("person", "Use another token in this tab", () => document.body.replaceChildren(signInView(null, true))),
    iconButton("leave", "Sign out", signOut),
  );
}

export function shell(me) {
  const main = h("main", { tabindex: -1 });
  const waiting = h("b", { class: "count" });
  const recent = h("div");
  const away = h("div", { class: "away", role: "status" });
  const dashboard = me.dashboard_url && entry(me.dashboard_url, "external", "Ray dashboard");
  if (dashboard) Object.assign(dashboard, { target: "_blank", rel: "noopener noreferrer", className: "wide" });
  const side = h(
    "aside",
    null,
    h("a", { class: "brand", href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "agentruntime"),
    h(
      "nav",
      { class: "places", "aria-label": "Main" },
      entry("#/", "plus", "New chat"),
      entry("#/inbox", "inbox", "Inbox", waiting),
      entry("#/sessions", "sessions", "Sessions"),
      entry("#/agents", "agent", "Agents"),
      entry("#/api", "code", "API"),
      dashboard,
    ),
    h("nav", { class: "recent", "aria-label": "Recent Sessions" }, h("h2", null, "Recent"), recent),
    account(me),
  );
  let [place, title] = ["", ""];

  function markPlace() {
    document.title = `${waiting.textContent && `(${waiting.textContent}) `}${title} · agentruntime`;
    for (const link of side.querySelectorAll("nav a[href^='#']")) {
      const path = link.hash.slice(1);
      const here = path === (place || "/") || (path !== "/sessions" && place.startsWith(`${path}/`));
      link.ariaCurrent = here ? "page" : null;
    }
  }

  async function refresh() {
    const [inbox, { sessions }] = await Promise.all([
      api.get("inbox", { limit: MAX_COUNTED }),
      api.get("sessions", { limit: RECENT_SESSIONS }),
    ]);
    fill(waiting, inbox.items.length > 0 && `${inbox.items.length}${inbox.next ? "+" : ""}`);
    const link = ({ id, title: text, agent }) => {
      const needed = inbox.items.some((item) => item.root_session_id === id);
      const dot = needed && h("i", { class: "dot", role: "img", "aria-label": "needs you" });
      return [id, [text, needed], () => h("a", { href: `#/sessions/${id}` }, h("span", null, text || agent), dot)];
    };
    keyed(recent, sessions.map(link));
    markPlace();
  }

  const refreshNow = repeat(refresh, () => (document.hidden ? 15_000 : 3000), new AbortController().signal);
  refreshNow();
  connection.addEventListener("changed", refreshNow);
  connection.addEventListener("up", () => fill(away));
  connection.addEventListener("down", () => {
    if (!away.firstChild)
      fill(
        away,
        h("i", { class: "spinner" }),
        "The runtime is not answering. This page will carry on when it is back.",
      );
  });

  const skip = button("Skip to the content", () => main.focus(), { class: "skip" });
  return {
    node: h("div", { class: "shell" }, skip, side, h("div", { class: "stage" }, away, main), toasts),
    leave(path, name) {
      [place, title] = [path, name];
      main.ariaBusy = "true";
      markPlace();
    },
    enter(node) {
      fill(main, node).scrollTop = 0;
      main.ariaBusy = null;
      // On a phone, focusing a text box would cover half of the page with a keyboard.
      const wanted = !onTouchScreen() && main.querySelector("[data-focus]");
      (wanted || main).focus({ preventScroll: true });
    },
  };
}
