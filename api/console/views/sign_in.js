// Signing in: with the one-time code in a link, or with a token.

import { request } from "../lib/api.js";
import { credentials } from "../lib/credentials.js";
import { h } from "../lib/dom.js";
import { button, field, form } from "../parts/widgets.js";

/** If the address holds a code, take it out and trade it for a token. Gives what went wrong, if anything did. */
export async function redeemLink() {
  const [, code] = location.hash.match(/^#code=([\w.-]*)/) ?? [];
  if (code === undefined) return;
  history.replaceState(null, "", "#/");
  try {
    const response = await request("sign-in", { method: "POST", headers: { authorization: `Bearer ${code}` } });
    credentials.keepForBrowser(await response.json());
  } catch (error) {
    return `${error.message}.`;
  }
}

async function signIn({ token: typed }) {
  const token = typed.trim().replace(/^["']?(Bearer\s+)?|["']$/gi, "");
  if (!/^[!-~]+$/.test(token)) throw new Error("A token is one word of letters, digits and punctuation.");
  // Not through `request`, which takes a refusal for the end of the present sign-in.
  const response = await fetch("v1/me", { headers: { authorization: `Bearer ${token}` } });
  if (!response.ok)
    throw new Error(
      response.status === 401 ? "That token is unknown, expired or revoked." : "The runtime is not ready.",
    );
  credentials.keepForTab(token);
  location.reload();
}

export function signInView(problem, signedIn = false) {
  const input = h("input", { name: "token", type: "password", required: true, autocomplete: "off" });
  const back = signedIn && button("Back", () => location.reload());
  const advice = signedIn
    ? ["To act as someone else in this tab, make them a token:", "agentruntime tokens create NAME --role ROLE"]
    : [
        "Open the link that the runtime printed when it started. For a new one, run this in the same folder:",
        "agentruntime console",
      ];
  return h(
    "main",
    { class: "alone" },
    h(
      "div",
      { class: "card stack sign-in" },
      h("img", { src: "console/icon.svg", alt: "" }),
      h("h1", null, "Sign in to agentruntime"),
      problem && h("p", { class: "problem", role: "alert" }, problem),
      h("p", null, advice[0]),
      h("pre", null, advice[1]),
      form(
        signIn,
        { class: "row end" },
        field(signedIn ? "Token" : "Or paste a token", input),
        h("button", { class: "primary" }, "Sign in"),
        back,
      ),
    ),
  );
}
