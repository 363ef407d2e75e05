"""Effects and gates kept in files, so that they outlive any process and owe nothing to the runtime's own records.

    # In an app, served with `env=effects.environment`:
    effects = Effects.from_env()

    @tool
    def pay(key: str) -> str:
        effects.record(key)
        effects.hold(key)          # or `await effects.hold_async(key)`
        return "paid"

    # In a test, with the `effects` fixture:
    effects.wait_for(key)
    effects.release(key)
    assert effects.count(key) == 1

A key is any text that can name a file. The whole run shares one folder, so take keys from `unique_name()`.
Workers import this module, so it uses only the standard library.
"""

import asyncio
import json
import os
import time
from pathlib import Path

VARIABLE = "TEST_EFFECTS_FOLDER"
POLL_SECONDS = 0.05
WAIT_SECONDS = 90


class Effects:
    def __init__(self, folder):
        self._folder = Path(folder)

    @classmethod
    def from_env(cls):
        return cls(os.environ[VARIABLE])

    @property
    def environment(self):
        """What a server needs for its app to import this module and find the folder."""
        return {VARIABLE: str(self._folder), "PYTHONPATH": str(Path(__file__).resolve().parents[2])}

    def record(self, key, note=None):
        """Make one effect, with any JSON value as its note. Return how many `key` now has."""
        with (self._folder / f"{key}.effects").open("ab", buffering=0) as file:
            file.write(json.dumps(note).encode() + b"\n")
        return self.count(key)

    def notes(self, key):
        path = self._folder / f"{key}.effects"
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

    def count(self, key):
        return len(self.notes(key))

    def wait_for(self, key, count=1):
        """Wait until `key` has at least `count` effects, and return their notes."""
        deadline = time.monotonic() + WAIT_SECONDS
        while len(notes := self.notes(key)) < count:
            assert time.monotonic() < deadline, f"{key} has {len(notes)} effects, not {count}"
            time.sleep(POLL_SECONDS)
        return notes

    def release(self, key):
        """Open the gate `key`, for good."""
        (self._folder / f"{key}.released").touch()

    def is_released(self, key):
        return (self._folder / f"{key}.released").exists()

    def hold(self, key):
        """Block this thread until the gate is open."""
        while not self.is_released(key):
            time.sleep(POLL_SECONDS)

    async def hold_async(self, key):
        while not self.is_released(key):
            await asyncio.sleep(POLL_SECONDS)
