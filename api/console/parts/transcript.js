// A conversation's messages, tool calls and endings, as entries for `keyed`.

import { h } from "../lib/dom.js";
import { unmasked } from "../lib/format.js";
import { markdown } from "../lib/markdown.js";
import { artifactChip } from "./artifact.js";
import { icon } from "./icons.js";
import { copier } from "./widgets.js";

const attachments = ({ attachments: list }) => list && h("div", { class: "chips" }, list.map(artifactChip));

export function said(message, ...notes) {
  return h(
    "div",
    { class: "said" },
    message.text && h("p", { dir: "auto" }, message.text),
    attachments(message),
    notes,
  );
}

function reply(message) {
  const tools = !message.calls && h("div", { class: "tools" }, copier("Copy the reply", message.text));
  return h("div", { class: "reply" }, markdown(message.text), attachments(message), tools);
}

function toolCall(call, result, status) {
  const mark =
    { running: h("i", { class: "spinner" }), done: icon("check"), failed: icon("close") }[status] ?? icon("clock");
  const section = (title, text) => text && [h("h3", null, title), h("pre", null, unmasked(text))];
  return h(
    "details",
    { class: `call ${status}` },
    h(
      "summary",
      null,
      h("span", { class: "mark", role: "img", "aria-label": status }, mark),
      h("strong", null, call.name),
      h("code", null, unmasked((call.arguments ?? result.text).slice(0, 200))),
      icon("chevron"),
    ),
    section("Arguments", call.arguments),
    result && [section(result.failed ? "Failure" : "Result", result.text), attachments(result)],
  );
}

export const notice = (tone, iconName, ...text) =>
  h("div", { class: `notice ${tone}` }, icon(iconName), h("p", null, text));

function ending(turn) {
  if (turn?.state === "cancelled") return [turn.id, null, () => notice("", "stop", "Stopped.")];
  return turn?.failure && [turn.id, null, () => notice("bad", "alert", `This Turn failed: ${turn.failure.message}`)];
}

export function transcript({ messages, turns, waiting }) {
  const results = new Map(messages.filter((each) => each.call_id).map((each) => [each.call_id, each]));
  const called = new Set(messages.flatMap((each) => each.calls ?? []).map((call) => call.id));
  const callEntry = (call) => {
    const result = results.get(call.id);
    const status = !result ? (waiting ? "waiting" : "running") : result.failed ? "failed" : "done";
    return [`call ${call.id}`, [status, result?.cursor], () => toolCall(call, result, status)];
  };
  let twin = 0;
  return messages.flatMap((message, index) => {
    // The messages that a fork inherits share one cursor.
    twin = message.cursor === messages[index - 1]?.cursor ? twin + 1 : 0;
    const key = `${message.cursor} ${twin}`;
    // A workflow's calls have a result and no message that asks for them.
    const unasked = message.role === "tool" && !called.has(message.call_id);
    return [
      message.role === "user" && [key, null, () => said(message)],
      message.role === "assistant" && (message.text || message.attachments) && [key, null, () => reply(message)],
      unasked && [key, null, () => toolCall({ name: message.name }, message, message.failed ? "failed" : "done")],
      ...(message.calls ?? []).map(callEntry),
      message.turn_id !== messages[index + 1]?.turn_id && ending(turns.get(message.turn_id)),
    ];
  });
}
