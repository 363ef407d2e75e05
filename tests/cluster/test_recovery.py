"""One `serve`, behind a transaction-mode pooler where one is installed: poison, outages, and backups."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import psycopg
import pytest
from s3fs import S3FileSystem

from agentruntime.actors.quarantine import CONVICTIONS
from agentruntime.cluster.binaries import fetch
from agentruntime.cluster.children import Child
from agentruntime.cluster.embedded_postgres import PACKAGE, unprivileged
from agentruntime.kernel import ids
from tests.cluster.desk import APP, WAIT_SECONDS, Desk
from tests.support.cluster import send
from tests.support.manual import example
from tests.support.server import clean_environment
from tests.support.services import free_port, is_listening, unique_name, until

pytestmark = pytest.mark.timeout(600)
UNKNOWN = "/operations?stage=unknown"
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def pooled(url, folder):
    port, parts = free_port(), urlsplit(url)
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npooled = host={parse_qs(parts.query)['host'][0]} dbname={parts.path[1:]} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        "server_login_retry = 1\n"
    )
    pooler = Child("pgbouncer", folder)
    pooler.start([*unprivileged(), PGBOUNCER, folder / "pgbouncer.ini"])
    try:
        pooler.wait_until(lambda: is_listening(port), WAIT_SECONDS)
        yield f"postgresql://postgres@127.0.0.1:{port}/pooled"
    finally:
        pooler.stop()


@pytest.fixture(scope="module")
def database_url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def poison(tmp_path_factory):
    return tmp_path_factory.mktemp("poison")


@pytest.fixture(scope="module")
def server(shared_server, database_url, effects, poison, tmp_path_factory):
    path = f"{Path(__file__).with_name('poison')}:{effects.environment['PYTHONPATH']}"
    environment = effects.environment | {"PYTHONPATH": path, "POISON_FOLDER": str(poison)}
    with ExitStack() as stack:
        url = (
            stack.enter_context(pooled(database_url, tmp_path_factory.mktemp("pooler"))) if PGBOUNCER else database_url
        )
        yield stack.enter_context(shared_server(APP, "--session-actors=2", env=environment, database_url=url))


@pytest.fixture(scope="module")
def desk(server):
    return Desk(server.url, server.developer_token)


def query(url, statement, *parameters):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


def held_payment(desk, effects):
    session, turn = desk.send(f"pay {(key := unique_name())}")
    effects.wait_for(key)
    return session, turn, key


def finishes(desk, effects, session, turn, key):
    effects.release(key)
    return desk.reply(session, turn) == "paid" and effects.count(key) == 1


@pytest.mark.skipif(not PGBOUNCER, reason="pgbouncer is not installed")
def test_turns_run_through_a_transaction_mode_pooler(server, desk):
    assert any(str(flag).endswith("/pooled") for flag in server.flags)
    sent = {key: desk.send(f"echo {key}") for key in map(str, range(30))}
    assert all(desk.reply(*turn) == key for key, turn in sent.items())


def test_rays_dashboard_does_not_show_the_database_url(server, ray_cluster):
    headers = {"Authorization": f"Bearer {ray_cluster.token_file.read_text()}"}
    jobs = httpx.get(f"{ray_cluster.dashboard_url}/api/jobs/", headers=headers, trust_env=False, timeout=90).text
    assert "agentruntime serve" in jobs and "postgresql://" not in jobs


def test_a_session_actors_name_leads_to_its_sessions(desk, ray_cluster, database_url, effects):
    session, *_ = payment = held_payment(desk, effects)
    holder = "select writer, id from runtime.sessions, runtime.store where key = %s"
    [(writer, store_id)] = query(database_url, holder, ids.key_of("sess", session))
    question = example("monitoring.md", "Ray's dashboard").replace("session-7", f"session-{writer}")
    program = f"import ray\nray.init({ray_cluster.address!r})\nnamespace = 'agentruntime-{store_id}'\n{question}"
    environment = clean_environment() | ray_cluster.environment
    assert session in subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert finishes(desk, effects, *payment)


def test_postgres_restarts_mid_turn_mid_recovery_and_just_after_an_approval(server, desk, postgres, effects):
    mid_turn, mid_recovery = held_payment(desk, effects), held_payment(desk, effects)
    approved = desk.send(f"refund {(key := unique_name())}")
    desk.approve(approved[0])
    postgres.pause()
    try:
        effects.release(mid_turn[2])
        effects.release(key)
        send(server.processes("ray::SessionActor"), "kill")
    finally:
        postgres.restart()
    until(lambda: server.processes("ray::SessionActor"), WAIT_SECONDS)
    postgres.restart()

    assert finishes(desk, effects, *mid_turn) and finishes(desk, effects, *mid_recovery)
    assert (desk.reply(*approved), effects.count(key)) == ("refunded", 1)


def test_a_session_that_kills_its_writers_is_failed_and_its_neighbours_are_not(server, desk, effects, poison):
    neighbours = [held_payment(desk, effects) for _ in range(12)]
    guilty, turn, key = held_payment(desk, effects)
    (poison / guilty).touch()
    effects.release(key)

    assert desk.reply(guilty, turn) == "failed"
    assert (desk.state(guilty), desk.events(guilty)[-2:]) == ("failed", ["turn.failed", "session.failed"])
    assert all(finishes(desk, effects, *each) for each in neighbours)
    assert f"{guilty} has killed 3 actors of its own" in server.log
    assert desk.http.post(f"/sessions/{guilty}/ask", json={"text": "echo again"}).status_code == 409

    # Its payment was made and never recorded, so that stays before a person until it is settled.
    admin = Desk(server.url, server.admin_token)
    [unknown] = [each for each in admin.call(UNKNOWN)["operations"] if each["session_id"] == guilty]
    assert (unknown["name"], effects.count(key)) == ("pay", 1)
    settled = admin.call(f"/operations/{unknown['id']}/settle", {"disposition": "succeeded", "value": "paid"})
    assert (settled["stage"], desk.events(guilty)[-1]) == ("resolved", "operation.settled")
    assert guilty not in str(admin.call(UNKNOWN))


def test_killing_every_actor_again_and_again_fails_no_session(server, desk, database_url, poison):
    session = desk.open()
    key, holder = ids.key_of("sess", session), "select writer from runtime.sessions where key = %s"
    until(lambda: query(database_url, holder, key) == [(None,)], WAIT_SECONDS)
    # A suspect that is tried alone, and is in its actor at each of the deaths.
    (hang := poison / f"{session}.hang").touch()
    query(
        database_url,
        "update runtime.sessions set strikes = 9, struck_head = head, wake_at = 0, due_at = 0 where key = %s",
        key,
    )
    seen = [[(None,)]]
    for _ in range(CONVICTIONS):
        seen.append(until(lambda: (found := query(database_url, holder, key)) not in seen and found, WAIT_SECONDS))
        send(server.processes("ray::SessionActor"), "kill")
    hang.unlink()
    assert desk.ask("echo innocent", session) == "innocent"


def test_a_session_whose_log_cannot_be_read_ends_visibly(desk, database_url):
    waiting, turn = desk.send(f"refund {unique_name()}")
    key = ids.key_of("sess", waiting)
    parked = "select 1 from runtime.sessions where key = %s and writer is null and wake_at > updated_at + 60000"
    until(lambda: query(database_url, parked, key), WAIT_SECONDS)
    last = "(select max(head) from runtime.log where session = %s)"
    query(database_url, f"update runtime.log set body = '\\xc1' where session = %s and head = {last}", key, key)
    query(database_url, "update runtime.sessions set wake_at = 0 where key = %s", key)

    until(lambda: query(database_url, "select 1 from runtime.sessions where key = %s and status = 'failed'", key), 90)
    assert (desk.state(waiting), desk.reply(waiting, turn)) == ("failed", "failed")
    assert desk.events(waiting)[-2:] == ["turn.failed", "session.failed"]
    assert desk.call(f"/approvals?state=pending&session_id={waiting}")["approvals"] == []
    assert desk.call(f"/sessions/{waiting}/turns/{turn}/timeline")["turn"]["state"] == "failed"


def test_a_backup_taken_while_serving_is_restored_elsewhere(
    desk, database_url, postgres, s3, shared_server, effects, tmp_path
):
    talked = desk.open()
    desk.ask(f"bulk {(word := unique_name())}", talked)
    artifacts = set(re.findall(r"art_[\w-]+", str(desk.call(f"/sessions/{talked}/artifacts"))))
    waiting = desk.send(f"refund {(refund := unique_name())}")
    until(lambda: "approval.requested" in desk.events(waiting[0]), WAIT_SECONDS)
    *_, payment = held_payment(desk, effects)

    restored, copy = postgres.new_database(), f"{s3.url}-{unique_name()}"
    urls = {"AGENT_RUNTIME_DATABASE_URL": database_url, "NEW_DATABASE_URL": restored}
    script = re.sub(r"(?m)^aws .*", "", example("deploying.md", "Backup and restore", "sh"))  # Done below instead.
    environment = urls | {"PATH": f"{fetch(PACKAGE)}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)
    keys = {"key": s3.environment["AWS_ACCESS_KEY_ID"], "secret": s3.environment["AWS_SECRET_ACCESS_KEY"]}
    S3FileSystem(endpoint_url=s3.endpoint, **keys).copy(f"{s3.url}/", f"{copy}/", recursive=True)

    with shared_server(APP, f"--blob-url={copy}", env=effects.environment, database_url=restored) as second:
        again = Desk(second.url, second.developer_token)
        assert again.events(talked) == desk.events(talked)
        assert word * 50_000 in [again.http.get(f"/artifacts/{each}").text for each in artifacts]
        effects.release(refund)
        again.approve(waiting[0])
        assert again.reply(*waiting) == "refunded"
        [unknown] = until(lambda: again.call(UNKNOWN)["operations"], WAIT_SECONDS)
        assert (unknown["name"], effects.count(payment)) == ("pay", 1)
    effects.release(payment)


def test_a_running_serve_ends_when_a_newer_release_migrates_the_store(server, database_url):
    query(database_url, "update runtime.store set version = version + 1")
    assert server.process.wait(WAIT_SECONDS) == 1
    assert "The database now has format" in server.log
