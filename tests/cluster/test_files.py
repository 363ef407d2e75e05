"""What needs no running cluster: the deployment files, migrations, placement, and the chaos run's own checker."""

import argparse
import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import jsonschema
import msgspec
import psycopg
import pytest
import ray
import yaml

from agentruntime.actors.placement import place
from agentruntime.cluster.binaries import fetch
from agentruntime.cluster.embedded_ray import HEAD_DEFAULTS
from agentruntime.cluster.flags import FLAGS, add_flags, read_settings
from agentruntime.errors import SetupError
from agentruntime.store.schema import migrate, migrations
from bench.chaos import audit
from bench.chaos.load import Acknowledged
from tests.support.cluster import DEPLOY, IMAGE_ENVIRONMENT
from tests.support.manual import example
from tests.support.services import COMPOSE_PACKAGE

KUBERNETES = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kuberay.yaml").read_text())}
SECRETS = ("RAY_AUTH_TOKEN", "MINIO_PASSWORD", "POSTGRES_PASSWORD", "AGENT_RUNTIME_ADMIN_TOKEN")


def compose(environment):
    command = [fetch(COMPOSE_PACKAGE) / "docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_compose_file_is_valid_wants_its_secrets_and_publishes_only_on_loopback():
    given = dict.fromkeys(SECRETS, "secret")
    assert "AGENT_RUNTIME_DEVELOPER_TOKEN" in compose(given).stderr
    result = compose(given | {"AGENT_RUNTIME_DEVELOPER_TOKEN": "another"})
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    assert {service["restart"] for service in services} == {"always"}


def test_the_manuals_secrets_are_those_that_compose_and_kubernetes_want(tmp_path):
    shutil.copytree(DEPLOY, tmp_path / "cluster" / "deploy")
    script = example("deploying.md", "Compose", "sh").replace("docker compose", "docker-compose")
    path = {"PATH": f"{fetch(COMPOSE_PACKAGE)}:{os.environ['PATH']}"}
    shown = subprocess.check_output(["sh", "-ec", script.replace("up --build", "config")], cwd=tmp_path, env=path)
    assert len(yaml.safe_load(shown)["services"]["head"]["environment"]["RAY_AUTH_TOKEN"]) == 48
    created = re.findall(r"create secret \w+ ([\w-]+)", example("deploying.md", "Kubernetes", "sh"))
    wanted = re.findall(r"(?:secretName:|secret\w*Ref: \{name:) ([\w-]+)", (DEPLOY / "kuberay.yaml").read_text())
    assert set(created) == set(wanted)


def test_the_manuals_serve_command_gives_the_settings_of_a_cluster():
    add_flags(parser := argparse.ArgumentParser())
    words = shlex.split(example("deploying.md", "Deploying", "sh").replace("\\\n", ""))
    settings = read_settings(parser.parse_args(words[2:]))
    assert (settings.ray_address, settings.blob_url) == ("head:6379", "s3://bucket/agents")


def strict(schema):
    """Kubernetes drops a field that it does not know, so a misspelt one must fail here."""
    if isinstance(schema, dict):
        closed = schema.get("type") == "object" and "properties" in schema
        return {key: strict(value) for key, value in schema.items()} | (
            {"additionalProperties": False} if closed else {}
        )
    return schema


@pytest.mark.skipif("AGENT_RUNTIME_TEST_SHARED" not in os.environ, reason="needs KubeRay's published schema")
def test_the_ray_cluster_and_the_api_pod_fit_kuberays_schema():
    path = Path(os.environ["AGENT_RUNTIME_TEST_SHARED"], "contract", "raycluster.schema.json")
    schema = strict(json.loads(path.read_text()))
    jsonschema.validate(KUBERNETES["RayCluster"], schema)
    pod = schema["properties"]["spec"]["properties"]["headGroupSpec"]["properties"]["template"]
    jsonschema.validate(KUBERNETES["Deployment"]["spec"]["template"], pod)


def test_the_kubernetes_objects_agree_with_each_other():
    cluster, pod = KUBERNETES["RayCluster"], KUBERNETES["Deployment"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    variables = {each["name"]: each.get("value") or each["valueFrom"] for each in container["env"]}
    assert variables["AGENT_RUNTIME_RAY_ADDRESS"] == f"{cluster['metadata']['name']}-head-svc:6379"
    assert variables["RAY_AUTH_TOKEN"]["secretKeyRef"]["name"] == cluster["spec"]["authOptions"]["secretName"]
    assert int(variables["AGENT_RUNTIME_GRACE_SECONDS"]) + 20 <= pod["spec"]["terminationGracePeriodSeconds"]
    assert KUBERNETES["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert ray.__version__.startswith(cluster["spec"]["rayVersion"].rpartition(".")[0])


def test_the_launchers_file_fits_rays_schema():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((DEPLOY / "launcher.yaml").read_text()), schema)


def test_the_files_set_only_variables_that_serve_reads_and_bound_rays_head():
    text = "".join(path.read_text() for path in DEPLOY.iterdir())
    known = {*FLAGS, "admin_token", "developer_token"}
    assert {name.lower() for name in re.findall(r"AGENT_RUNTIME_(\w+)", text)} <= known
    assert {name: value for name, value in HEAD_DEFAULTS.items() if "gcs" in name}.items() <= IMAGE_ENVIRONMENT.items()


async def test_many_processes_migrate_at_once_and_older_code_refuses_a_newer_store(postgres):
    url = postgres.new_database()
    assert len(set(await asyncio.gather(*(migrate(url) for _ in range(8))))) == 1
    with psycopg.connect(url, autocommit=True) as connection:
        assert connection.execute("select version from runtime.store").fetchall() == [(len(migrations()),)]
        connection.execute("update runtime.store set version = version + 1")
    with pytest.raises(SetupError, match="upgrade agentruntime"):
        await migrate(url)


def test_a_crowd_grows_the_pool_to_a_few_actors_and_no_further():
    assert place("elastic", [100], limit=16, few=2) == (0, True)
    assert place("elastic", [100, 3, 0], limit=16, few=2) == (1, False)


def test_the_chaos_audit_finds_each_kind_of_wrong():
    paid = Acknowledged("s", "i", "t", "pay", "k", "succeeded", "done k")
    kinds = ("session.created", "input.accepted", "turn.succeeded")
    events = [
        {"sequence": number, "kind": kind, "input_id": "i", "turn_id": "t"} for number, kind in enumerate(kinds, 1)
    ]
    assert not [*audit.check_events([paid], {"s": events}, set()), *audit.check_effects([paid], ["k op"])]

    assert "took effect 2 times" in next(audit.check_effects([paid], ["k op", "k op"]))
    assert "had 0 effects" in next(audit.check_effects([paid], []))
    assert "no acknowledged Input" in next(audit.check_effects([], ["k op"]))
    assert "a hole" in next(audit.check_events([paid], {"s": events[1:]}, set()))
    assert "not the 1 acknowledged" in next(audit.check_events([paid], {"s": events[:1]}, set()))
    assert "needing a person" in next(
        audit.check_events([Acknowledged("s", "i", "t", "pay", "k")], {"s": events[:2]}, set())
    )
    assert "goes from 0" in next(audit.check_log([(1, 3, msgspec.msgpack.encode([2, 0, 0, [0]]))], []))
