"""What earlier releases stored, this one opens and resumes."""

import json
import subprocess
from datetime import UTC, datetime

import psycopg
import pytest
from s3fs import S3FileSystem

from agentruntime import Client
from agentruntime.cluster.binaries import fetch
from agentruntime.cluster.embedded_postgres import PACKAGE
from agentruntime.kernel.fold import fold
from agentruntime.kernel.records import decode_commit
from agentruntime.kernel.state import Session, decode_session
from agentruntime.store.schema import migrate, migrations
from agentruntime.store.sessions import CHECKPOINT_FORMAT
from tests.stored.layout import CACHED, DURABLE, layout, structs
from tests.stored.make import APP, HERE

REPORT = b"All is well. " * 25_000
each_format = pytest.mark.parametrize(
    "folder", [HERE / f"format-{number + 1}" for number in range(len(migrations()))], ids=lambda folder: folder.name
)


def contents(folder):
    return json.loads((folder / "contents.json").read_text())


def restored(postgres, folder):
    url = postgres.new_database()
    command = [fetch(PACKAGE) / "psql", "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1"]
    subprocess.run([*command, "--file", folder / "dump.sql", url], stdout=subprocess.DEVNULL, check=True)
    return url


def upload(s3, blobs):
    settings = s3.environment
    files = S3FileSystem(
        key=settings["AWS_ACCESS_KEY_ID"], secret=settings["AWS_SECRET_ACCESS_KEY"], endpoint_url=s3.endpoint
    )
    for path in blobs.glob("*/*/*/*"):
        files.pipe(f"{s3.url}/{path.relative_to(blobs)}", path.read_bytes())


@each_format
def test_stored_work_resumes_and_no_effect_repeats(folder, postgres, s3, shared_server, effects):
    work, began = contents(folder)["work"], datetime.now(UTC)
    earlier = {name: effects.count(f"stored-{name}") for name in ("refund", "ship", "report", "stamp")}
    upload(s3, folder / "blobs")
    with (
        shared_server(APP, env=effects.environment, database_url=restored(postgres, folder)) as server,
        Client.from_env(url=server.url, token=server.developer_token) as client,
        Client.from_env(url=server.url, token=server.admin_token) as admin,
    ):
        session, turn = work["approval"]
        assert client.send_input(session, "refund A7", idempotency_key="approval").turn.id == turn
        [approval] = client.list_approvals(state="pending").approvals
        client.approve(approval.id)
        assert client.reply(session, turn).text == "refunded A7"

        [unknown] = admin.list_operations().operations
        admin.settle(unknown.id, "succeeded", "it was shipped")
        assert client.reply(*work["unknown"]).text == "it was shipped"

        session, _ = work["artifact"]
        whole = max(client.list_session_artifacts(session).artifacts, key=lambda each: each.size_bytes)
        assert client.read_artifact(whole) == REPORT
        assert client.ask(session, "stamp again").text == "stamped again"

        woken = client.reply(*work["workflow"])
        assert woken.output == ["stamped before", [len(REPORT)] * 2, "sent early", "stamped after"]
        assert woken.turn.completed_at > began
    made = {name: sorted(effects.notes(f"stored-{name}")[count:]) for name, count in earlier.items()}
    assert made == {"refund": ["A7"], "ship": [], "report": [], "stamp": ["after", "again"]}


@each_format
async def test_a_stored_log_folds_to_its_checkpoint(folder, postgres):
    await migrate(url := restored(postgres, folder))
    with psycopg.connect(url) as connection:
        checkpoints = connection.execute("select session, head, body from runtime.checkpoints").fetchall()
        assert checkpoints
        for key, head, body in checkpoints:
            query = "select body from runtime.log where session = %s and head <= %s order by head"
            folded = fold(Session(key), (decode_commit(row) for (row,) in connection.execute(query, (key, head))))
            assert folded.head == head
            if body.startswith(CHECKPOINT_FORMAT):
                assert decode_session(body[1:]) == folded


def schema(url):
    command = [fetch(PACKAGE) / "pg_dump", "--schema-only", "--restrict-key=same", url]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@each_format
async def test_migrating_gives_the_schema_of_a_new_database(folder, postgres):
    old, new = restored(postgres, folder), postgres.new_database()
    await migrate(old)
    await migrate(new)
    assert schema(old) == schema(new)


@each_format
def test_stored_types_only_gain_fields_at_the_end_with_defaults(folder):
    present = structs(DURABLE)
    for name, words in contents(folder)["layout"].items():
        before, fields = words.split(), present[name].fields
        names = [field.encode_name for field in fields]
        assert names[: len(before)] == before if present[name].array_like else set(before) <= set(names), name
        assert not [field.name for field in fields if field.required and field.encode_name not in before], name


@each_format
def test_a_checkpoint_of_another_shape_has_another_format(folder):
    stored = contents(folder)["checkpoint"]
    if stored["format"] == CHECKPOINT_FORMAT.hex():
        assert layout(CACHED) == stored["layout"], "the state's shape has changed: change CHECKPOINT_FORMAT"
