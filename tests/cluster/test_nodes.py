"""One cluster of several nodes, started as the deployment files say. The tests run in order, and wear it out."""

import json
import re
import signal
import time

import httpx
import psutil
import pytest
import yaml

from bench.chaos.run import run, stage
from tests.cluster.desk import APP, WAIT_SECONDS, Desk
from tests.support.cluster import DEPLOY, send
from tests.support.services import is_listening, unique_name, until

pytestmark = pytest.mark.timeout(600)
LEASE_SECONDS = 5


@pytest.fixture(scope="module")
def faults(tmp_path_factory, effects, model_server):
    provider = {"OPENAI_BASE_URL": model_server.url, "OPENAI_API_KEY": "dummy"}
    environment = effects.environment | provider | {"RAY_metrics_report_interval_ms": "1000"}
    with stage(tmp_path_factory.mktemp("cluster"), 2, 1, LEASE_SECONDS, 1, environment) as faults:
        faults.cluster.start_head()
        faults.nodes[0].start()
        yield faults
        for machine in faults.cluster.machines:
            print(machine.name, machine.child.log.exists() and machine.log)  # Shown when a test fails.


@pytest.fixture(scope="module")
def serve(faults):
    database = {"AGENT_RUNTIME_DATABASE_URL": faults.postgres.new_database()}

    def start(app=APP):
        return faults.cluster.api(app, f"--lease-seconds={LEASE_SECONDS}", environment=database).start()

    return start


@pytest.fixture(scope="module")
def api(serve):
    return serve().wait()


@pytest.fixture(scope="module")
def desk(api):
    return Desk(api.url)


def stop(node):
    """Politely, so that Ray knows at once that it is gone."""
    send([process for process in node.processes() if process.name() == "raylet"], "terminate")
    until(lambda: not node.running, WAIT_SECONDS)


def exported(cluster):
    headers = {"Authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
    with httpx.Client(headers=headers, trust_env=False, verify=False, timeout=30) as http:
        time.sleep(0.5)  # Each scrape costs the nodes some CPU.
        return "".join(
            http.get(f"http://127.0.0.1:{port}/metrics").text for port in cluster.metrics_ports if is_listening(port)
        )


def test_a_node_that_joins_gets_actors_and_a_gpu_node_only_its_tools(faults, api, desk, effects):
    rendering = desk.send("render picture")
    gpu_node = faults.cluster.node("--num-cpus=1 --num-gpus=1").start()
    second = faults.nodes[1].start()
    assert re.fullmatch(r"\w+ \['?0'?\]", first := desk.reply(*rendering))
    assert desk.reply(*desk.send("render another")) != first, "the process that held the GPU was used again"

    def places():
        assert second.running, second.log
        sent = {key: desk.send(f"pay {key}") for key in (unique_name() for _ in range(8))}
        found = {effects.wait_for(key)[0] for key in sent}
        for key in sent:
            effects.release(key)
        return len(found) == 2 and second.processes("ray::SessionActor")

    until(places, WAIT_SECONDS)
    assert not [each for each in (faults.cluster.head, gpu_node) if each.processes(("ray::Session", "ray::Runner"))]
    stop(gpu_node)


def test_each_metric_that_the_dashboard_and_the_alerts_use_is_exported(faults, desk):
    send(faults.nodes[0].processes("ray::SessionActor"), "kill")
    session, _ = desk.send(f"refund {(key := unique_name())}")
    assert desk.ask(key, desk.open("hosted")) == f"echo: {key}"
    panels = json.loads((DEPLOY / "grafana.json").read_text())
    used = set(re.findall(r"ray_agentruntime_\w+", f"{panels} {yaml.safe_load((DEPLOY / 'alerts.yaml').read_text())}"))
    seen, waiting = set(), re.compile(r'^ray_agentruntime_needs{.*need="approval".*} 1', re.MULTILINE)

    def complete():
        text = exported(faults.cluster)
        assert key not in text and session not in text
        seen.update(re.findall(r"^(ray_agentruntime_\w+){", text, re.MULTILINE))
        print(used - seen)
        return used <= seen and waiting.search(text)

    until(complete, 60)


def test_a_deploy_lets_running_tools_finish_and_hands_their_sessions_over(faults, serve, api, desk, effects):
    successor = serve()
    paying, refunding = desk.send(f"pay {(paid := unique_name())}"), desk.send(f"refund {(refunded := unique_name())}")
    desk.approve(refunding[0])
    effects.wait_for(paid), effects.wait_for(refunded)
    assert faults.cluster.processes(f"ray::refund {refunding[0]}")
    other = Desk(successor.wait().url)
    queued = other.send("echo forwarded", paying[0])

    psutil.Process(api.child.pid).send_signal(signal.SIGTERM)
    until(lambda: not api.ready)
    assert api.running
    effects.release(paid), effects.release(refunded)
    assert [other.reply(*each) for each in (paying, refunding, queued)] == ["paid", "refunded", "forwarded"]
    until(lambda: not api.running, WAIT_SECONDS)
    assert (api.child.exit_code, effects.count(paid), effects.count(refunded)) == (0, 1, 1)
    assert not [kind for each in (paying, refunding) for kind in other.events(each[0]) if "unknown" in kind]
    successor.kill()


def test_an_idle_serve_gives_up_all_runners_but_one_until_there_is_work(faults, serve, effects, tmp_path):
    hasty = "from agentruntime.actors import staff\nstaff.REST_AFTER_SECONDS = 3\n"
    (tmp_path / "app.py").write_text(APP.read_text() + hasty)
    api = serve(tmp_path / "app.py").wait()
    desk = Desk(api.url)

    def busy_nodes():
        return sum(bool(node.processes("ray::Runner")) for node in faults.nodes)

    for _ in range(2):
        paying = desk.send(f"pay {(key := unique_name())}")
        until(lambda: busy_nodes() == 2, WAIT_SECONDS)
        effects.release(key)
        assert desk.reply(*paying) == "paid"
        until(lambda: busy_nodes() == 1, WAIT_SECONDS)
    api.kill()


def test_a_node_with_another_app_or_another_bucket_is_refused(faults, serve, tmp_path):
    for name, extra in (("ours", ""), ("theirs", "# Another release.\n")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "tools.py").write_text(APP.read_text() + extra)
    folder = f"os.environ.get('RELEASE', {str(tmp_path / 'ours')!r})"
    (tmp_path / "app.py").write_text(f"import os, sys\nsys.path.append({folder})\nfrom tools import app\n")
    strange = {"RELEASE": str(tmp_path / "theirs"), "AWS_SECRET_ACCESS_KEY": "another-secret"}
    stranger = faults.cluster.node(environment=strange).start()
    until(lambda: "has started" in stranger.log, WAIT_SECONDS)
    for refused, message in (
        (serve(tmp_path / "app.py"), "Put the same files and the same release of agentruntime on every node"),
        (serve(APP), "It cannot read what this process stores at --blob-url"),
    ):
        until(lambda refused=refused: not refused.running, WAIT_SECONDS)
        assert refused.child.exit_code == 1 and message in refused.log
    stop(stranger)


async def test_a_short_chaos_run_passes_its_audit(faults):
    kinds = [
        "freeze_runner",
        "kill_session_actor",
        "freeze_session_actor",
        "crash_postgres",
        "kill_runner",
        "kill_node",
    ]
    figures, problems = await run(faults, kinds, turns=300, clients=16, pause_seconds=0.2, seed=1)
    assert not problems
    assert figures["faults"] == len(kinds) and figures["turns_by_ending"]["turn.succeeded"] > 200
