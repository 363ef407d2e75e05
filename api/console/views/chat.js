// A Session's chat tab.

import { api } from "../lib/api.js";
import { Conversation } from "../lib/conversation.js";
import { fill, h, keyed } from "../lib/dom.js";
import { markdown } from "../lib/markdown.js";
import { composer, sendButton } from "../parts/composer.js";
import { icon } from "../parts/icons.js";
import { needCard } from "../parts/needs.js";
import { notice, said, transcript } from "../parts/transcript.js";
import { wait } from "../parts/waits.js";
import { button, empty, more } from "../parts/widgets.js";

const REDRAW_MS = 40;
const NEAR_END_PIXELS = 60;

/** Keep the end in view as `content` grows, until the reader scrolls up. */
function stickToEnd(scroller, content, signal) {
  let [stuck, top] = [true, 0];
  scroller.addEventListener("scroll", () => {
    const nearEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
    stuck = nearEnd || (stuck && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  const observer = new ResizeObserver(() => stuck && (scroller.scrollTop = scroller.scrollHeight));
  [scroller, content].forEach((each) => observer.observe(each));
  signal.addEventListener("abort", () => observer.disconnect());
  return () => (stuck = true);
}

export async function chatTab({ me, signal, view, agent, showState }) {
  let timer;
  const talk = new Conversation(view, agent?.kind === "workflow", () => (timer ??= setTimeout(draw, REDRAW_MS)));
  await talk.open(signal);
  const log = h("div", { class: "messages", role: "log", "aria-label": "Conversation" });
  const pending = h("div", { class: "messages" });
  const live = h("div", { class: "prose reply live" });
  const older = more("Show earlier messages", talk.older, async () => {
    const fromEnd = scroller.scrollHeight - scroller.scrollTop;
    await talk.loadOlder();
    draw();
    scroller.scrollTop = scroller.scrollHeight - fromEnd;
    return talk.older;
  });
  const column = h("div", { class: "column" }, older, log, pending);
  const scroller = h("div", { class: "scroller" }, column);
  const stick = stickToEnd(scroller, column, signal);
  const cancel = (turn) => api.post(`${talk.path}/turns/${turn.id}/cancel`).finally(talk.refresh);
  const box = composer(view.session.id, send);
  const dock = h("div", { class: "column dock" });
  let mode;

  async function send({ parts, text, key, how }) {
    stick();
    if (how === "steer" && talk.active) {
      try {
        return await api.post(`${talk.path}/turns/${talk.active.id}/steer`, { parts }, key).finally(talk.refresh);
      } catch (error) {
        // The Turn ended first, so the message starts the next one.
        if (error.status !== 409) throw error;
      }
    }
    const { turn } = await api.post(`${talk.path}/inputs`, { parts }, key);
    talk.sent.set(turn.id, text);
    talk.refresh();
  }

  function drawDock() {
    const { state } = talk.view.session;
    const wanted = state !== "open" ? state : talk.active ? "busy" : "idle";
    if (mode === wanted) return;
    mode = wanted;
    if (state !== "open")
      return fill(dock, notice("", "check", `This Session is ${state}, and takes no more messages.`));
    if (!dock.firstChild) fill(dock, box.node);
    if (mode === "idle") return box.offer(`Message ${agent?.name ?? "the agent"}`, sendButton());
    const stop = button([icon("stop"), "Stop"], () => cancel(talk.active));
    const queue = h("button", { title: "Send it once this Turn has ended" }, "Queue");
    const steer = h(
      "button",
      { class: "primary", name: "how", value: "steer", title: "The model reads it before its next step" },
      "Steer",
    );
    if (talk.isWorkflow) box.offer("Queue the next run", stop, queue);
    else box.offer("Steer this Turn, or queue the next", stop, queue, steer);
  }

  function queued(turn) {
    const note = h(
      "small",
      null,
      "Queued · ",
      button("Cancel", () => cancel(turn), { class: "bare link" }),
    );
    return [turn.id, talk.sent.has(turn.id), () => said({ text: talk.sent.get(turn.id) }, note)];
  }

  function draw() {
    timer = null;
    const { active, needs } = talk;
    const text = talk.writing
      .map(([, each]) => each)
      .join("\n\n")
      .trim();
    markdown(text, live);
    keyed(log, transcript(talk));
    keyed(pending, [
      !talk.messages.length &&
        !active && ["empty", null, () => empty("agent", "Nothing has been said yet", "Write the first message below.")],
      text && ["live", null, () => live],
      ...needs.map((item) => [item.id + item.need, item, () => needCard(item, me, talk.refresh)]),
      ...talk.unfinished.map(wait),
      active &&
        !talk.waiting && [
          "working",
          null,
          () => h("div", { class: "working", role: "img", "aria-label": "Working" }, h("i"), h("i"), h("i")),
        ],
      ...(talk.view.queued_turns ?? []).map(queued),
    ]);
    drawDock();
    showState(talk.view);
  }

  draw();
  return [scroller, dock];
}
