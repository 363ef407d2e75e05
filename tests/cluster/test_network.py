"""The Compose file's own commands, on nodes that have a real network between them, with Ray's TLS on."""

import os
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from agentruntime.cluster import children
from tests.cluster.desk import APP, WAIT_SECONDS, Desk
from tests.support import containers
from tests.support.cluster import IMAGE_ENVIRONMENT, SERVICES, TOKENS
from tests.support.containers import GATEWAY, Container
from tests.support.server import clean_environment
from tests.support.services import S3, answers, unique_name, until

pytestmark = [pytest.mark.timeout(600), pytest.mark.skipif(not containers.are_possible(), reason="needs root")]
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(("head", "api", "worker1", "worker2"), 2)}
API = f"http://{ADDRESSES['api']}:8088"
RAY_TOKEN = unique_name()


def certificate(folder):
    """Ray's variables for one certificate that every node presents and trusts."""
    names = ["DNS:localhost", "DNS:head", "IP:127.0.0.1", *(f"IP:{each}" for each in ADDRESSES.values())]
    key, signed = str(folder / "tls.key"), str(folder / "tls.crt")
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ray -addext subjectAltName={','.join(names)}"
    subprocess.run([*request.split(), "-keyout", key, "-out", signed], check=True, capture_output=True)
    return {"RAY_USE_TLS": "1", "RAY_TLS_SERVER_CERT": signed, "RAY_TLS_SERVER_KEY": key, "RAY_TLS_CA_CERT": signed}


@pytest.fixture(scope="module")
def machines(tmp_path_factory, postgres, effects):
    folder = tmp_path_factory.mktemp("network")
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    with containers.private_network(), ExitStack() as cleanup:
        s3 = S3(folder, GATEWAY)
        cleanup.callback(s3.stop)
        s3.start()
        cleanup.callback(children.remove_scratch, folder / "scratch")
        environment = clean_environment() | IMAGE_ENVIRONMENT | s3.environment | effects.environment
        environment |= certificate(folder) | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "RAY_TMPDIR": str(children.make_scratch(folder / "scratch")),
            "RAY_AUTH_TOKEN": RAY_TOKEN,
            "RAY_worker_niceness": "0",
            "OPENAI_API_KEY": "dummy",
        }
        settings = {"APP": APP, "HOST": "0.0.0.0", "DATA_DIR": folder / "api", "BLOB_URL": s3.url}
        settings |= {"DATABASE_URL": postgres.new_database()}
        serving = {f"AGENT_RUNTIME_{name}": str(value) for name, value in settings.items()} | TOKENS
        commands = {"head": SERVICES["head"]["command"], "api": SERVICES["api"]["command"][-1]}
        made = {}
        for name in ADDRESSES:
            command, own = commands.get(name, SERVICES["worker"]["command"]), serving if name == "api" else {}
            made[name] = Container(name, folder, command, environment | own, ADDRESSES)
            cleanup.callback(made[name].kill)
        supervise([made["head"]], lambda: "Ray runtime started" in made["head"].log)
        supervise(made.values(), lambda: answers(f"{API}/readyz"))
        supervise(made.values(), lambda: all(made[name].processes("ray::Runner") for name in ("worker1", "worker2")))
        yield made
        print(made["api"].log)  # Shown when a test fails.


def supervise(machines, condition):
    """Start whichever is not running, as `restart: always` does, until the condition holds."""
    until(lambda: not [each.start() for each in machines if not each.running] and condition(), 2 * WAIT_SECONDS)


@pytest.fixture(scope="module")
def desk(machines):
    return Desk(API)


def test_async_tools_plain_tools_and_large_results_work_across_nodes(desk, effects):
    refunding = desk.send(f"refund {(key := unique_name())}")
    desk.approve(refunding[0])
    effects.release(key)
    assert (desk.reply(*refunding), effects.count(key)) == ("refunded", 1)
    assert desk.ask("bulk word").startswith("word" * 10)


def link_ports(machine):
    """A runner's: one for session actors, and one for its tasks. Ray's own are below 20,000."""
    [runner] = machine.processes("ray::Runner")
    listening = subprocess.check_output(["nsenter", "--target", str(runner.pid), "--net", "ss", "-Hltnp"], text=True)
    ports = [int(line.split()[3].rpartition(":")[2]) for line in listening.splitlines() if f"pid={runner.pid}," in line]
    return [each for each in ports if each >= 20_000]


def test_a_link_takes_only_tls_with_the_clusters_certificate(machines):
    supervise(machines.values(), lambda: len(link_ports(machines["worker1"])) == 2)
    trusted = machines["api"].environment["RAY_TLS_CA_CERT"]
    context, address = ssl.create_default_context(cafile=trusted), ADDRESSES["worker1"]
    for port in link_ports(machines["worker1"]):
        with context.wrap_socket(socket.create_connection((address, port), 8), server_hostname=address) as stranger:
            assert stranger.getpeercert()["subject"] == ((("commonName", "ray"),),)
            # It is closed at once for having no certificate, and not after the 10 seconds that it has for the secret.
            with suppress(ssl.SSLError, ConnectionResetError):
                assert stranger.recv(1) == b""


def test_a_tools_request_for_a_gpu_reaches_the_autoscaler(desk):
    session, turn = desk.send("render picture")
    url, headers = f"http://{ADDRESSES['head']}:8265/api/cluster_status", {"Authorization": f"Bearer {RAY_TOKEN}"}

    def demands():
        status = httpx.get(url, headers=headers, trust_env=False, timeout=90).json()["data"]["clusterStatus"]
        return status and [shape for shape, _ in status["loadMetricsReport"]["resourceDemand"]]

    assert until(demands, WAIT_SECONDS) == [{"CPU": 1, "GPU": 1}]
    desk.call(f"/sessions/{session}/turns/{turn}/cancel", {})


def test_a_node_that_is_cut_off_but_keeps_its_leases_holds_up_no_session(machines, desk, effects):
    sent = {}

    def pay_until_both_nodes_are_at_it():
        sent.update({key: desk.send(f"pay {key}") for key in (unique_name() for _ in range(8))})
        return len({effects.wait_for(key)[0] for key in sent}) == 2

    until(pay_until_both_nodes_are_at_it, WAIT_SECONDS)
    lost = next(machines[name] for name in ("worker1", "worker2") if machines[name].processes("ray::SessionActor"))
    with lost.cut_off():
        for key in sent:
            effects.release(key)
        assert {desk.reply(*turn) for turn in sent.values()} == {"paid"}
        assert [desk.ask(f"echo {key}", session) for key, (session, _) in sent.items()] == list(sent)
        until(lambda: "cannot be reached" in machines["api"].log, WAIT_SECONDS)
    assert {effects.count(key) for key in sent} == {1}
    assert desk.call("/operations?stage=unknown")["operations"] == []
