"""Make the fixture of the present storage format: `uv run python -m tests.stored.make`.

Run it when the format's version goes up. The fixture of a format that has been released is never made again.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from agentruntime import Client
from agentruntime.cluster.binaries import fetch
from agentruntime.cluster.embedded_postgres import PACKAGE
from agentruntime.store.schema import migrations
from agentruntime.store.sessions import CHECKPOINT_FORMAT
from tests.stored.layout import CACHED, DURABLE, layout
from tests.support.effects import Effects
from tests.support.server import Server
from tests.support.services import Postgres, until

HERE = Path(__file__).parent
APP = HERE / "app.py"
SLEEP_SECONDS = 45
"""Long enough to stop the server in. It is the one deadline that is meant to have passed when the test runs."""


def leave_work_waiting(client):
    """Gives the Session and the Turn of each kind of work."""
    names = {}
    for kind, agent, content in (
        ("approval", "clerk", "refund A7"),
        ("unknown", "clerk", "ship B8"),
        ("artifact", "clerk", "report C9"),
        ("workflow", "sleeper", str(SLEEP_SECONDS)),
    ):
        session = client.create_session(agent=agent).id
        names[kind] = [session, client.send_input(session, content, idempotency_key=kind).turn.id]
    assert client.reply(*names["approval"]).needs == "approval"
    assert client.reply(*names["unknown"]).needs == "unknown"
    assert client.reply(*names["artifact"]).status == "succeeded"
    client.signal(names["workflow"][0], "note", "sent early")
    until(lambda: client.view(names["workflow"][0], "asleep"), timeout=120)
    return names


def dump(database_url):
    command = [fetch(PACKAGE) / "pg_dump", "--no-owner", "--no-privileges", "--schema=runtime", database_url]
    environment = os.environ | {"PGOPTIONS": "-c bytea_output=escape"}
    text = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return re.sub(r"^--( .*)?\n+", "", text, flags=re.MULTILINE)


def make(scratch):
    postgres, folder = Postgres(scratch), HERE / f"format-{len(migrations())}"
    postgres.restart()
    try:
        url = postgres.new_database()
        with Server(APP, "--database-url", url, env=Effects(scratch).environment) as server:
            with Client.from_env(url=server.url, token=server.developer_token) as client:
                names = leave_work_waiting(client)
            assert server.stop() == 0
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(server.data_dir / "blobs", folder / "blobs")
        (folder / "dump.sql").write_text(dump(url))
    finally:
        postgres.stop()
    checkpoint = {"format": CHECKPOINT_FORMAT.hex(), "layout": layout(CACHED)}
    contents = {"work": names, "layout": layout(DURABLE), "checkpoint": checkpoint}
    (folder / "contents.json").write_text(json.dumps(contents, indent=2) + "\n")
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(make(Path(scratch)))
