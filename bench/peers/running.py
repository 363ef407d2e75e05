"""Installing the peers, and running each one on loopback. This module runs in our environment."""

import os
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from agentruntime.cluster import binaries
from bench.harness import QUESTION, post
from tests.support.services import Postgres, is_listening, until

ROOT = Path(__file__).parents[2]
HOME = ROOT / ".tools" / "peers"
PACKAGES = "restate-sdk granian dbos langgraph langgraph-checkpoint-postgres temporalio psycopg[binary,pool]"
SERVERS = "fastapi uvicorn uvloop httptools aiohttp"
TEMPORAL = "temporalio-cli"
URL = "http://127.0.0.1:8080"


def install():
    """Needs the network, and npm for Restate's server."""
    binaries.fetch(TEMPORAL)
    if not (HOME / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", HOME], check=True)
        subprocess.run([HOME / "bin/pip", "install", "-q", *PACKAGES.split(), *SERVERS.split()], check=True)
        npm = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", HOME, "@restatedev/restate-server"]
        subprocess.run(npm, check=True)
        (HOME / "installed").touch()


async def conversation(http):
    ask = f"{URL}/conversations/{uuid.uuid4().hex}/ask"

    async def turn():
        return (await post(http, ask, {"text": QUESTION}))["text"]

    return turn


@contextmanager
def running(peer, env):
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        log = cleanup.enter_context((folder / "log").open("wb"))
        env = os.environ | env | {"DO_NOT_TRACK": "1", "RESTATE_DISABLE_TELEMETRY": "true"}

        def start(program, arguments, port):
            command = [program, *arguments.split()]
            process = subprocess.Popen(command, env=env, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
            cleanup.callback(process.wait)
            cleanup.callback(os.killpg, process.pid, signal.SIGKILL)
            until(lambda: is_listening(port) or process.poll() is not None, timeout=120)
            assert process.poll() is None, (folder / "log").read_text()

        if peer == "restate":
            _start_restate(start, folder)
        else:
            if peer == "temporal":
                options = f"--db-filename {folder}/db --sqlite-pragma journal_mode=WAL --log-level error"
                start(
                    binaries.fetch(TEMPORAL) / "temporal", f"server start-dev --headless --ip 127.0.0.1 {options}", 7233
                )
            else:
                postgres = Postgres(folder)
                postgres.restart()
                cleanup.callback(postgres.stop)
                env["DATABASE_URL"] = postgres.new_database()
            options = "--port 8080 --backlog 8192 --timeout-keep-alive 120 --log-level error"
            start(HOME / "bin/uvicorn", f"bench.peers.with_{peer}:app {options}", 8080)
        until(
            lambda: httpx.post(f"{URL}/conversations/first/ask", json={"text": "?"}, timeout=60).is_success, timeout=60
        )
        yield


def _start_restate(start, folder):
    """One partition and granian, which on a small machine is its fastest set-up."""
    [server] = HOME.glob("node_modules/@restatedev/restate-server-*/bin/restate-server")
    addresses = "--bind-ip 127.0.0.1 --advertised-host 127.0.0.1"
    start(server, f"{addresses} --base-dir {folder}/data --default-num-partitions 1 --log-filter error", 9070)
    room = "--backpressure 8192 --http2-max-concurrent-streams 8192"
    start(
        HOME / "bin/granian",
        f"--interface asgi --http 2 --loop uvloop --port 9080 {room} bench.peers.with_restate:app",
        9080,
    )
    deployment = {"uri": "http://127.0.0.1:9080"}
    until(
        lambda: httpx.post("http://127.0.0.1:9070/deployments", json=deployment).is_success and is_listening(8080),
        timeout=60,
    )
