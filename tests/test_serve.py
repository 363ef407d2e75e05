"""Start-up: settings, the data folder, loading the app, and the embedded services."""

import argparse
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest

from agentruntime.cluster import children, data_folder
from agentruntime.cluster.flags import add_flags, read_settings
from agentruntime.errors import SetupError
from agentruntime.executors.loading import load_app, locate
from tests.support.server import COMMAND, clean_environment
from tests.support.services import Postgres, free_port, until

APP = "from agentruntime import App\napp = App()\n"
AWKWARD_PATH = Path("dé jà, 'vu'", "long" * 40)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in [name for name in os.environ if name.startswith("AGENT_RUNTIME_")]:
        monkeypatch.delenv(name)


def settings(*flags):
    parser = argparse.ArgumentParser()
    add_flags(parser)
    return read_settings(parser.parse_args(["app.py", *flags]))


def refusal(*arguments):
    """The one line with which `serve` gives up, before it has started anything."""
    command = [*COMMAND, "serve", "--port=0", *arguments]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def test_a_flag_wins_over_its_variable_and_both_are_tidied(monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_PORT", "1")
    monkeypatch.setenv("AGENT_RUNTIME_PLACEMENT", " Dedicated\n")
    monkeypatch.setenv("AGENT_RUNTIME_DATABASE_URL", "")
    monkeypatch.setenv("AGENT_RUNTIME_CORS_ORIGIN", "https://a.example/, https://B.example")
    given = settings("--port", " 9000 ", "--blob-url", "files")
    assert (given.port, given.placement, given.database_url) == (9000, "dedicated", None)
    assert given.cors_origin == ("https://a.example", "https://b.example")
    assert given.blob_url == str(Path.cwd() / "files")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--port=70000", "--port must be a whole number from 0 to 65535, not '70000'"),
        ("--session-actors=0", "--session-actors must be"),
        ("--placement=shared", "elastic or dedicated"),
        ("--lease-seconds=nan", "--lease-seconds must be"),
        ("--blob-url=gs://bucket", "s3://BUCKET/PREFIX"),
        ("--database-url=postgresql://me:p@secret@127.0.0.1/db", "percent-encoded"),
        ("--ray-address=127.0.0.1:1 --blob-url=s3://bucket", "Add --database-url"),
        ("--ray-address=127.0.0.1:1 --database-url=postgresql:///db --blob-url=files", "s3:// --blob-url"),
    ],
)
def test_a_bad_setting_is_refused(flags, message):
    with pytest.raises(SetupError, match=message) as raised:
        settings(*flags.split())
    assert "secret" not in str(raised.value)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_PORT", "eighty")
    with pytest.raises(SetupError, match="AGENT_RUNTIME_PORT must be"):
        settings()


def test_an_import_error_names_the_exception_file_and_line():
    Path("app.py").write_text("import helpers\n")
    Path("helpers.py").write_text("import os\nos.environ['NO_SUCH_KEY']\n")
    assert f"KeyError: 'NO_SUCH_KEY' ({Path.cwd() / 'helpers.py'}, line 2)" in refusal("app.py")
    assert not Path(".agentruntime").exists()


def test_a_busy_port_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} on 127.0.0.1 is in use" in refusal("app.py", f"--port={port}")


@pytest.mark.parametrize(("password", "cause"), [("secret", "Connection refused"), ("secret%zz", "not a valid")])
def test_an_unreachable_database_is_refused_without_its_password(password, cause):
    message = refusal("app.py", f"--database-url=postgresql://me:{password}@127.0.0.1:{free_port()}/db")
    assert cause in message and "--database-url" in message and "secret" not in message


def test_a_second_serve_on_a_data_folder_is_refused():
    with data_folder.locked(Path("data")):
        assert f"(process {os.getpid()}) is using" in refusal("app.py", "--data-dir=data")


def test_tokens_are_private_and_kept_unless_a_variable_gives_one(monkeypatch):
    folder = Path("data")
    with data_folder.locked(folder):
        admin, developer = data_folder.principal_tokens(folder)
    assert (folder.stat().st_mode & 0o777, (folder / "admin.token").stat().st_mode & 0o777) == (0o700, 0o600)
    monkeypatch.setenv("AGENT_RUNTIME_DEVELOPER_TOKEN", " given\n")
    assert data_folder.principal_tokens(folder) == (admin, "given")
    assert (folder / "developer.token").read_text() == developer
    monkeypatch.setenv("AGENT_RUNTIME_ADMIN_TOKEN", "given")
    with pytest.raises(SetupError, match="are the same"):
        data_folder.principal_tokens(folder)


@pytest.mark.parametrize("target", ["a b/my-app.py", " a b/my-app.py:only ", "a b/json.py", "shop_package.main:only"])
def test_a_location_loads_from_any_directory(target, monkeypatch):
    for file in map(Path, ("a b/my-app.py", "a b/json.py", "shop_package/main.py")):
        file.parent.mkdir(exist_ok=True)
        file.write_text("from agentruntime import App\nonly = App(lifespan=print)\n")
    location = locate(target)
    monkeypatch.chdir("/")
    assert load_app(location).lifespan is print


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (APP, "absent.py", "no Python file at"),
        (APP, "absent_module:app", "No module named 'absent_module'"),
        (APP, "app.py:other", "no App named other. Choose from: app.py:app"),
        ("app = 1", "app.py", "defines no App"),
        ("from agentruntime import App\na, b = App(), App()", "app.py", "several Apps"),
        ("\ndef broken(:", "app.py", r"SyntaxError.*app.py, line 2"),
        ("raise SystemExit('no key')", "app.py", r"SystemExit: no key.*line 1"),
    ],
)
def test_an_app_that_cannot_be_loaded_says_why(source, target, message):
    Path("app.py").write_text(source)
    with pytest.raises(SetupError, match=message):
        load_app(locate(target))


def test_a_child_ends_when_its_parent_is_killed():
    script = (
        "from pathlib import Path; from agentruntime.cluster.children import Child\n"
        "child = Child('sleeper', Path()); child.start(['sleep', '600']); print(child.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    until(lambda: not children.is_alive(child))


def test_postgres_keeps_its_data_through_each_kind_of_crash(tmp_path):
    folder = tmp_path / AWKWARD_PATH
    (folder / "postgres.partial" / "left by an interrupted initdb").mkdir(parents=True)
    first, second = Postgres(folder), Postgres(folder)
    try:
        first.restart()
        with psycopg.connect(first.url()) as connection:
            connection.execute("create table kept as select current_setting('fsync') as fsync")
        assert not psutil.Process(first.child.pid).net_connections("inet")

        os.kill(first.child.pid, signal.SIGKILL)
        first.restart()
        children.kill(children.session_members(first.child.pid))
        first.restart()
        orphan = psutil.Process(first.child.pid)
        second.restart()

        assert not children.is_alive(orphan)
        with psycopg.connect(second.url()) as connection:
            assert connection.execute("select * from kept").fetchall() == [("on",)]
    finally:
        second.stop()
        first.stop()


def test_ray_listens_on_loopback_only_and_wants_its_token(ray_cluster):
    family = children.session_members(ray_cluster.child.pid)
    sockets = [each for each in psutil.net_connections() if each.pid in {process.pid for process in family}]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}

    with httpx.Client(base_url=ray_cluster.dashboard_url, trust_env=False, timeout=30) as dashboard:
        assert dashboard.get("/api/v0/actors").status_code == 401
        dashboard.headers["Authorization"] = f"Bearer {ray_cluster.token_file.read_text()}"
        for page in ("/api/v0/actors", "/api/v0/tasks", "/api/v0/logs?node_ip=127.0.0.1", "/api/prometheus/sd"):
            assert dashboard.get(page).status_code == 200
