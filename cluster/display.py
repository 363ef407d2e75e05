"""How commands print, and what their exit codes mean. Text from users and models is made inert on its way out."""

import json
import re
import sys
import textwrap
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import IntEnum

import msgspec

from agentruntime.extensions import TranscriptMessage
from agentruntime.text import clip

# Controls other than tab and newline, and the marks that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_TOOL_TEXT_BYTES = 200
PROGRESS_SECONDS = 0.5


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    TURN_FAILED = 3
    NEEDS_PERSON = 4
    STILL_RUNNING = 5
    UNREACHABLE = 6
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "", end: str = "\n") -> None:
    print(inert(text), end=end, flush=True)


def note(text: str) -> None:
    """For the person, and not for a program that reads the output."""
    print(inert(text), file=sys.stderr, flush=True)


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """On a terminal, a line that counts the seconds of work that turns out to be long, and is then wiped."""
    if not sys.stderr.isatty():
        yield
        return
    done, began = threading.Event(), time.monotonic()

    def count() -> None:
        line = ""
        while not done.wait(PROGRESS_SECONDS):
            line = f"{doing}... {time.monotonic() - began:.0f} s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)

    counter = threading.Thread(target=count, daemon=True)
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()


def quoted(text: str) -> str:
    """Set off from the command's own lines, so that it cannot pass for them."""
    return textwrap.indent(inert(text), "  | ", lambda line: True)


def say_json(value: object, indent: int | None = 2) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=indent), flush=True)


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return "-" if value is None or value == "" else " ".join(inert(str(value)).split())


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(headings), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip())


def say_transcript(messages: Iterable[TranscriptMessage]) -> None:
    for message in messages:
        if message.role == "tool":
            outcome = "failed" if message.failed else "returned"
            say(f"  [{message.name or 'the tool'} {outcome}: {_cell(clip(message.text, _TOOL_TEXT_BYTES))}]")
        elif message.text:
            speaker = "you" if message.role == "user" else "agent"
            say(f"{speaker}> " + message.text.replace("\n", "\n  ") + (" [interrupted]" if message.interrupted else ""))
        for artifact in message.attachments:
            say(f"  [attached {artifact.id}: {artifact.media_type}, {artifact.size_bytes} bytes]")
        for call in message.calls:
            say(f"  [calls {_cell(call.name)}: {_cell(clip(call.arguments, _TOOL_TEXT_BYTES))}]")
