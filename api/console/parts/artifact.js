// Showing and saving an artifact. Its own media type never reaches the browser, but for the plain kinds of image.

import { request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { markdown } from "../lib/markdown.js";
import { icon } from "./icons.js";
import { button, iconButton } from "./widgets.js";

const MAX_PREVIEW_BYTES = 256 * 1024;
const IMAGE = /^image\/(png|jpeg|gif|webp)$/;
const TEXT = /^text\/|[+/](json|xml|yaml|toml)$/;
const EXTENSIONS = { plain: "txt", markdown: "md", jpeg: "jpg", "svg+xml": "svg", "vnd.agentruntime+json": "json" };

async function content({ id }, type = "application/octet-stream") {
  return new Blob([await (await request(`artifacts/${id}`)).arrayBuffer()], { type });
}

export function fileName({ id, media_type: type }) {
  const subtype = type.split("/")[1];
  return `${id}.${EXTENSIONS[subtype] ?? (/^(png|gif|webp|pdf|csv|html|xml|zip|yaml)$/.test(subtype) ? subtype : "bin")}`;
}

async function download(artifact) {
  const href = URL.createObjectURL(await content(artifact));
  h("a", { href, download: fileName(artifact) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function rendering(artifact) {
  const type = artifact.media_type;
  if (IMAGE.test(type)) {
    const src = URL.createObjectURL(await content(artifact, type));
    return h("img", { src, alt: fileName(artifact), onload: () => URL.revokeObjectURL(src) });
  }
  if (!TEXT.test(type)) return h("p", { class: "muted" }, "There is no preview for this type. Download it to open it.");
  const text = await (await content(artifact)).slice(0, MAX_PREVIEW_BYTES).text();
  const note = artifact.size_bytes > MAX_PREVIEW_BYTES && h("p", { class: "muted" }, "Download it to see the rest.");
  return [type === "text/markdown" ? markdown(text) : h("pre", null, text), note];
}

export async function preview(artifact) {
  const close = iconButton("close", "Close", () => dialog.close());
  const heading = h("header", { class: "row" }, h("h2", null, fileName(artifact)), downloader(artifact), close);
  const dialog = h("dialog", { closedby: "any", "aria-label": "Preview", onclose: () => dialog.remove() });
  document.body.append(fill(dialog, heading, h("div", { tabindex: 0 }, await rendering(artifact))));
  dialog.showModal();
}

export const downloader = (artifact) =>
  iconButton("download", `Download ${fileName(artifact)}`, () => download(artifact));

export function artifactChip(artifact) {
  const label = [icon("file"), artifact.media_type, h("small", null, bytes(artifact.size_bytes))];
  return h(
    "span",
    { class: "chip" },
    button(label, () => preview(artifact), { class: "bare" }),
    downloader(artifact),
  );
}
