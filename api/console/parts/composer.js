// The box where a message is written. Its draft outlives a reload, and a failed send.

import { newKey, request } from "../lib/api.js";
import { fill, h, onTouchScreen } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { icon } from "./icons.js";
import { form, iconButton, toast } from "./widgets.js";

const MAX_FILE_BYTES = 8 * 2 ** 20;
const MAX_FILES = 31;
const MAX_TEXT_BYTES = 65_536;

async function upload(file) {
  if (!file.size || file.size > MAX_FILE_BYTES) throw new Error("a file holds from 1 byte to 8 MiB");
  // Windows gives a CSV file the type of whichever spreadsheet opens it.
  const type = /\.csv$/i.test(file.name) ? "text/csv" : file.type;
  const headers = { "content-type": type || "application/octet-stream" };
  const response = await request("artifacts", { method: "POST", headers, body: file });
  return { name: file.name, artifact: await response.json() };
}

/** `send({parts, text, key, how})` delivers a message. `how` is the value of the button, and Enter presses the last. */
export function composer(name, send) {
  const storageKey = `agentruntime.draft.${name}`;
  const blank = () => ({ text: "", files: [], key: newKey() });
  let draft = JSON.parse(sessionStorage.getItem(storageKey)) ?? blank();
  let uploads = Promise.resolve();
  const chips = h("div", { class: "chips" });
  const buttons = h("div", { class: "row" });
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => attach(picker.files) });
  const box = h("textarea", { rows: 1, dir: "auto", "aria-label": "Message", "data-focus": true });

  // The key changes with the draft, so sending the same draft again after a lost answer cannot make a second Turn.
  function edit(change) {
    draft = { ...draft, key: newKey(), ...change };
    sessionStorage.setItem(storageKey, JSON.stringify(draft));
    if (box.value !== draft.text) box.value = draft.text;
    const chip = (file) => {
      const remove = () => edit({ files: draft.files.filter((each) => each !== file) });
      const size = h("small", null, bytes(file.artifact.size_bytes));
      return h(
        "span",
        { class: "chip" },
        icon("file"),
        file.name,
        size,
        iconButton("close", `Remove ${file.name}`, remove),
      );
    };
    fill(chips, draft.files.map(chip));
  }

  function attach(files) {
    for (const file of [...files]) {
      uploads = uploads.then(async () => {
        try {
          if (draft.files.length >= MAX_FILES) throw new Error(`a message holds up to ${MAX_FILES} files`);
          const uploaded = await upload(file);
          edit({ files: [...draft.files, uploaded] });
        } catch (error) {
          toast(`Cannot attach ${file.name}: ${error.message}`, "bad");
        }
      });
    }
    picker.value = "";
  }

  async function submit({ how }) {
    await uploads;
    const { text: typed, files, key } = draft;
    const text = typed.trim();
    if (new Blob([text]).size > MAX_TEXT_BYTES) throw new Error("A message holds up to 64 KiB. Attach this as a file.");
    const parts = files.map(({ artifact }) => ({ kind: "artifact", artifact }));
    if (text) parts.unshift({ kind: "text", text });
    if (!parts.length) return;
    await send({ parts, text, key, how });
    // Whatever was typed meanwhile is the start of the next message.
    edit({ text: draft.text.replace(typed, ""), files: draft.files.filter((each) => !files.includes(each)) });
    box.focus();
  }

  const tools = h(
    "div",
    { class: "row spread" },
    iconButton("attach", "Attach files", () => picker.click()),
    buttons,
  );
  const node = form(submit, { class: "composer" }, chips, box, tools, picker);
  function takeFiles(event, { files }) {
    if (!files.length) return;
    event.preventDefault();
    attach(files);
  }
  node.addEventListener("dragover", (event) => event.preventDefault());
  node.addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));
  box.addEventListener(
    "paste",
    (event) => event.clipboardData.getData("text") || takeFiles(event, event.clipboardData),
  );
  box.addEventListener("input", () => edit({ text: box.value }));
  box.addEventListener("keydown", (event) => {
    // A phone has no Shift-Enter, so there Enter starts a new line.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || onTouchScreen()) return;
    event.preventDefault();
    node.requestSubmit(buttons.lastChild);
  });
  edit(draft);
  return {
    node,
    offer(placeholder, ...controls) {
      box.placeholder = placeholder;
      fill(buttons, controls);
    },
  };
}

export const sendButton = () =>
  h("button", { class: "primary square", "aria-label": "Send", title: "Send" }, icon("send"));
