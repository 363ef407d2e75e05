// A Session's artifacts tab.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { downloader, fileName, preview } from "../parts/artifact.js";
import { icon } from "../parts/icons.js";
import { button, empty, more, table } from "../parts/widgets.js";

function row(artifact) {
  return h(
    "tr",
    null,
    h(
      "td",
      { class: "grows" },
      button([icon("file"), fileName(artifact)], () => preview(artifact), { class: "bare" }),
    ),
    h("td", { class: "wide muted" }, artifact.media_type),
    h("td", { class: "muted" }, bytes(artifact.size_bytes)),
    h("td", null, downloader(artifact)),
  );
}

export async function artifactsTab({ view }) {
  const body = h("tbody");
  async function load(after) {
    const { artifacts, truncated } = await api.get(`sessions/${view.session.id}/artifacts`, { after });
    body.append(...artifacts.map(row));
    return truncated && artifacts.at(-1).id;
  }
  const next = await load();
  const content = body.firstChild
    ? [
        h("p", { class: "muted" }, "Each Turn's reply, and the files that tools and workflows kept, oldest first."),
        table(["File", "Type", "Size", ""], body),
        more("Show more", next, load),
      ]
    : empty(
        "file",
        "No artifacts yet",
        "Replies are kept here, and so is whatever your code gives to ",
        h("code", null, "ctx.artifact"),
        ".",
      );
  return h("div", { class: "scroller" }, h("div", { class: "page" }, content));
}
