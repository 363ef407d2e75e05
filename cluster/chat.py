"""The commands that hold or watch a conversation: `ask`, `chat` and `sessions follow`."""

import mimetypes
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from agentruntime.client import Client, KeepAlive, Reply, Stream, new_idempotency_key
from agentruntime.client.readers import StreamItem
from agentruntime.client.replies import Piece
from agentruntime.client.routes import MAX_WAIT_SECONDS
from agentruntime.client.wire import BINARY
from agentruntime.cluster.display import Exit, note, progress, quoted, say, say_json, say_transcript
from agentruntime.cluster.manage import paged, recent_messages
from agentruntime.contract import MAX_ARTIFACT_BYTES, ArtifactReference, Event, EventGap, SessionView
from agentruntime.errors import Conflict, InvalidInput, StreamGap, TransportError, Unavailable
from agentruntime.extensions import Chunk, Delta, Need, Reset
from agentruntime.text import byte_length, clean

T = TypeVar("T")

MAX_TEXT_BYTES = 65536
RECONNECT_SECONDS = 120
RECENT_MESSAGE_COUNT = 20
_OPENING_EVENTS = ("input.accepted", "turn.started")
_ROUTINE_EVENTS = (*_OPENING_EVENTS, "turn.succeeded", "turn.failed", "turn.cancelled")
_RESET_NOTE = "[The text above was abandoned; the reply starts again.]"
_GAP_NOTE = "[That cursor is unknown or has expired. Going on from the earliest event that is kept.]"
_REMEDIES: dict[Need, str] = {
    "approval": "Someone with the required role can find it with `agentruntime approvals`.",
    "unknown": "An admin can find it with `agentruntime settle`.",
    "budget": "See it, or raise it, with `agentruntime sessions budget {session_id}`.",
    "stalled": "Serve the code that this Session started with.",
}


def ask(client: Client, args: Namespace) -> Exit:
    text = _checked(_piped() if args.text == ["-"] else " ".join(args.text))
    pieces: list[Piece] = [text, *(_upload(client, file) for file in args.attach)]
    session_id = _session(client, args)
    note(f"Session {session_id}")
    deadline = time.monotonic() + args.wait
    with progress("Working"):
        reply = client.ask(session_id, pieces if args.attach else text, wait=min(args.wait, MAX_WAIT_SECONDS))
        while not (reply.done or reply.needs) and (left_seconds := deadline - time.monotonic()) > 0:
            reply = client.reply(session_id, reply.turn.id, wait=min(left_seconds, MAX_WAIT_SECONDS))
    succeeded = reply.status == "succeeded"
    if args.json:
        fields = {
            name: getattr(reply, name) for name in ("session_id", "turn", "status", "needs", "approvals", "output")
        }
        say_json(fields | {"text": reply.text if succeeded else None})
    elif succeeded:
        say(reply.text)
    if succeeded:
        return Exit.OK
    note(_advice(reply))
    if reply.done:
        return Exit.TURN_FAILED
    for approval in reply.approvals:
        note(quoted(client.preview_approval(approval.id).summary))
        note(f"Run `agentruntime approve {approval.id}` or `agentruntime deny {approval.id}`.")
    note(f"The Turn goes on. Read its reply later with `agentruntime sessions show {session_id}`.")
    return Exit.NEEDS_PERSON if reply.needs else Exit.STILL_RUNNING


def _piped() -> str:
    return sys.stdin.read(2 * MAX_TEXT_BYTES).removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")


def _checked(text: str) -> str:
    if not text.strip():
        raise InvalidInput("the message is empty")
    if "\0" in text:
        raise InvalidInput("the message has NUL bytes, as UTF-16 and binary files do: send it as UTF-8 text")
    # Bytes that Python could not decode have become surrogates.
    if clean(text) != text:
        raise InvalidInput("the message is not UTF-8 text: convert it, as with `iconv -f windows-1252 -t utf-8`")
    if byte_length(text) > MAX_TEXT_BYTES:
        raise InvalidInput(f"the message is over {MAX_TEXT_BYTES} bytes: send it as a file, with `ask --attach`")
    return text


def _upload(client: Client, file: Path) -> ArtifactReference:
    media_type, compression = mimetypes.guess_type(file)
    try:
        with file.expanduser().open("rb") as opened:
            content = opened.read(MAX_ARTIFACT_BYTES + 1)
        return client.upload_artifact(content, media_type if media_type and not compression else BINARY)
    except OSError as error:
        raise InvalidInput(f"cannot read {str(file)!r}: {error.strerror}") from None
    except InvalidInput as error:
        raise InvalidInput(f"cannot attach {str(file)!r}: {error}") from None


def _session(client: Client, args: Namespace) -> str:
    if args.session is not None:
        return str(args.session)
    if args.agent is not None:
        return client.create_session(args.agent).id
    names = sorted({agent.name for agent in paged(client.list_agents, "agents")})
    if len(names) != 1:
        raise InvalidInput(f"choose one with --agent: {', '.join(names)}" if names else "this runtime has no Agent")
    return client.create_session(names[0]).id


def _advice(reply: Reply) -> str:
    if reply.needs and not reply.approvals:
        return f"{reply.explanation}. {_REMEDIES[reply.needs].format(session_id=reply.session_id)}"
    return reply.explanation.removesuffix(".") + "."


def _patiently(action: Callable[[], T]) -> T:
    """Repeat an action that is safe to repeat, aloud, while the runtime restarts."""
    deadline = None
    pause_seconds = 0.1
    while True:
        try:
            return action()
        except (TransportError, Unavailable):
            if deadline is None:
                deadline = time.monotonic() + RECONNECT_SECONDS
                note("\n[The runtime is not answering. Reconnecting...]")
            if time.monotonic() > deadline:
                raise
        time.sleep(pause_seconds)
        pause_seconds = min(2 * pause_seconds, 2)


def _reconnecting(stream: Stream[T]) -> Iterator[T]:
    def read() -> T | None:
        try:
            return next(stream, None)
        except (TransportError, Unavailable):
            stream.resume()
            raise

    with closing(stream):
        while (item := _patiently(read)) is not None:
            yield item


class _Screen:
    """Streamed text, with notes kept on lines of their own."""

    def __init__(self) -> None:
        self._mid_line = False

    def write(self, text: str, speaker: str = "") -> None:
        if text:
            say(speaker + text, end="")
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")

    def note(self, text: str) -> None:
        self.end_line()
        note(text)


def follow(client: Client, args: Namespace) -> Exit:
    # A wrong address or ID fails here at once, and is not mistaken for a restart.
    client.inspect_session(args.id)
    screen, after = _Screen(), args.after
    while _follow_to_gap(client.stream(args.id, after=after, keep_alives=True), screen, args.json):
        after = None
    return Exit.OK


def _follow_to_gap(stream: Stream[StreamItem], screen: _Screen, as_json: bool) -> bool:
    """Whether it ended at a gap, and not with its Session."""
    item = None
    for item in _reconnecting(stream):
        if isinstance(item, KeepAlive | Delta):
            continue
        if as_json:
            name = "gap" if isinstance(item, EventGap) else type(item).__name__.lower()
            say_json({"type": name, "cursor": stream.cursor, "data": item}, indent=None)
        elif isinstance(item, Chunk):
            screen.write(item.text)
        elif isinstance(item, Event):
            screen.end_line()
            say(f"[{item.occurred_at.astimezone():%H:%M:%S} {item.kind} {item.turn_id or item.session_id}]")
        else:
            screen.note(_RESET_NOTE if isinstance(item, Reset) else _GAP_NOTE)
    return isinstance(item, EventGap)


def chat(client: Client, args: Namespace) -> Exit:
    if sys.stdin.isatty():
        # Importing it gives `input` line editing and history. Not every Python has it.
        with suppress(ImportError):
            import readline  # noqa: F401
    conversation = _Conversation(client, _session(client, args))
    view = client.inspect_session(conversation.session_id)
    note(f"Session {conversation.session_id}. Ctrl-C cancels a Turn, and Ctrl-D leaves.")
    if args.session:
        say_transcript(recent_messages(client, args.session, RECENT_MESSAGE_COUNT))
    try:
        conversation.rejoin(view)
        if view.session.state != "open":
            raise Conflict(f"this Session is {view.session.state}, and takes no more messages")
        while True:
            if (line := input("you> ")).strip():
                conversation.send(line)
    except EOFError:
        return Exit.NEEDS_PERSON if conversation.deciding else Exit.OK
    finally:
        if view.session.state == "open":
            note(f"\nContinue with `agentruntime chat --session {conversation.session_id}`.")


class _Conversation:
    def __init__(self, client: Client, session_id: str) -> None:
        self.session_id = session_id
        self.deciding = False
        self._client = client
        self._screen = _Screen()
        self._last_advice = ""

    def rejoin(self, view: SessionView) -> None:
        for turn in (view.active_turn, *(view.queued_turns or ())):
            if turn:
                events = view.recent_events or ()
                openings = (event for event in events if event.turn_id == turn.id and event.kind in _OPENING_EVENTS)
                self._see_through(partial(str, turn.id), next((event.cursor for event in openings), None))

    def send(self, text: str) -> None:
        events = _patiently(partial(self._client.inspect_session, self.session_id)).recent_events
        key = new_idempotency_key()

        def admit() -> str:
            return self._client.send_input(self.session_id, _checked(text), idempotency_key=key).turn.id

        try:
            self._see_through(admit, events[-1].cursor if events else None)
        except InvalidInput as error:
            self._screen.note(f"[Not sent: {error}.]")

    def _see_through(self, find_turn: Callable[[], str], after: str | None) -> None:
        turn_id = None
        try:
            turn_id = _patiently(find_turn)
            self._watch(turn_id, after)
        except KeyboardInterrupt:
            # If Ctrl-C came during admission, the same idempotency key finds the Turn again.
            turn_id = turn_id or find_turn()
            try:
                self._client.cancel_turn(self.session_id, turn_id)
                self._screen.note("[Cancelled.]")
            except Conflict:
                self._screen.note("[The Turn had already ended.]")
        self.deciding = False

    def _watch(self, turn_id: str, after: str | None) -> None:
        shown = ""
        stream = self._client.stream_text(self.session_id, turn_id, after=after, keep_alives=True)
        with closing(stream), suppress(StreamGap):
            for item in _reconnecting(stream):
                if isinstance(item, str):
                    self._screen.write(item, "" if shown else "agent> ")
                    shown += item
                elif isinstance(item, Reset):
                    if shown:
                        self._screen.note(_RESET_NOTE)
                    shown = ""
                elif isinstance(item, KeepAlive) or item.kind not in _ROUTINE_EVENTS:
                    # A sub-agent's needs may leave no event in this Session, so silence is checked too.
                    self._attend(turn_id, 0)
        while not (reply := self._attend(turn_id, 5)).done:
            # A wait returns at once while a person is needed.
            time.sleep(1 if reply.needs else 0)
        self._screen.end_line()
        if reply.status != "succeeded":
            note(f"[{_advice(reply)}]")
        elif not shown.endswith(reply.text):
            # A workflow's result, for one, is not streamed.
            say(f"agent> {reply.text}")

    def _attend(self, turn_id: str, wait_seconds: float) -> Reply:
        reply = _patiently(partial(self._client.reply, self.session_id, turn_id, wait=wait_seconds))
        for approval in reply.approvals:
            self._decide(approval.id)
        advice = _advice(reply) if reply.needs and not reply.approvals else ""
        if advice and advice != self._last_advice:
            self._screen.note(f"[{advice}]")
        self._last_advice = advice
        return reply

    def _decide(self, approval_id: str) -> None:
        summary = _patiently(partial(self._client.preview_approval, approval_id)).summary
        self._screen.note(f"The agent asks for approval:\n{quoted(summary)}")
        self.deciding = True
        while (answer := input("approve? [y/n] ").strip().lower()) not in ("y", "yes", "n", "no"):
            pass
        self.deciding = False
        decide = self._client.approve if answer.startswith("y") else self._client.deny
        try:
            _patiently(partial(decide, approval_id, idempotency_key=new_idempotency_key()))
        except Conflict:
            note("[Too late: it was decided elsewhere, or has expired.]")
