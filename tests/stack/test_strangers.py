"""One server, set up and spoken to as people really do, and searched for what it was told in confidence."""

import json
import re
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from agentruntime import Client
from agentruntime.errors import SetupError
from agentruntime.executors.loading import load_app, locate
from agentruntime.kernel.decide import MAX_STEERING
from tests.stack.bank import Bank, eventually
from tests.support.model_server import CallTool, Gate, Raw, Status
from tests.support.server import COMMAND, Server, clean_environment

MARKER = "hush4hush"
"""Every secret and every piece of content has it, followed by a word for where it was planted."""
TOKEN = f"{MARKER}-token"
WORDS = "Zoë’s 注文 مرحبا 👩🏽‍🚀\r\nline two"
REQUESTS_PER_SECOND = 200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strangers") / "Mes données 日本"
    folder.mkdir()
    return folder


@pytest.fixture(scope="module")
def site(folder, postgres, model_server):
    """It has a Ray of its own, since the shared one would be sent this environment as a part of the job."""
    app = folder / "mon café.py"
    app.write_text((Path(__file__).parents[1] / "apps" / "confidential.py").read_text(), "utf-8-sig", newline="\r\n")
    database_url = postgres.new_database().replace("postgres@", f"postgres:{MARKER}-password@")
    environment = {
        "OPENAI_BASE_URL": f"{model_server.url}/",
        "OPENAI_API_KEY": f"{MARKER}-key\n",
        "AGENT_RUNTIME_DEVELOPER_TOKEN": f"{TOKEN}\r\n",
    }
    flags = ["--database-url", database_url, "--max-requests-per-second", REQUESTS_PER_SECOND]
    with Server(app, *flags, env=environment, data_dir=folder / "état") as server:
        server.env["AGENT_RUNTIME_DEVELOPER_TOKEN"] = TOKEN
        with Bank(server, model_server) as site:
            yield site


def curl(site, path, *options, body=None, token=TOKEN):
    command = ["curl", "-sS", "-g", "--noproxy", "*", "-H", f"Authorization: Bearer {token}", *options]
    command += [] if body is None else ["--data-binary", "@-"]
    done = subprocess.run([*command, site.server.url + path], input=body, capture_output=True, check=True)
    return json.loads(done.stdout)


def new_ask(site):
    return f"/v1/sessions/{site.developer.create_session('scripted').id}/ask"


def echo(site):
    """The start of a message whose remainder the model repeats."""
    script = site.models.script(lambda request: request.user_texts[-1].removeprefix(script.key))
    return script.key


@pytest.mark.parametrize(
    ("encoding", "options"),
    [
        ("utf-8", []),
        ("utf-8", ["-H", "Content-Type:"]),
        ("utf-8", ["-H", "Transfer-Encoding: chunked", "-H", "Expect: 100-continue"]),
        ("utf-8", ["-H", "Connection: Upgrade", "-H", "Upgrade: h2c"]),
        ("utf-8-sig", ["-H", "Content-Type: text/plain"]),
        ("utf-16", ["--http1.0"]),
    ],
)
def test_a_body_is_read_however_it_was_saved_and_sent(site, encoding, options):
    body = json.dumps({"text": echo(site) + WORDS}, ensure_ascii=False, indent=2).replace("\n", "\r\n") + "\r\n"
    assert curl(site, new_ask(site), *options, body=body.encode(encoding))["text"] == WORDS


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"text": "café"}'.encode("cp1252"), "not UTF-8, at byte 13"),
        ("{“text”: “hi”}".encode(), r"not valid JSON.*line 1, column 2"),
        (b"text=hi", "not valid JSON"),
        (b'{"text": "a\nb"}', "control character"),
        (b'{"txet": "hi"}', "unknown field `txet`"),
        (b'{"text": "%s"}' % (b"a" * 65537), "<= 65536"),
        (b'{"text": "%s"}' % ("é" * 40_000).encode(), "over the limit of 65536 bytes"),
        (b'{"text": "a", "context": {"a": %s}}' % (b"[" * 64 + b"]" * 64), "nested more than 64 deep"),
        (b"[" * 1_000_000, "nested too deeply"),
        (b" " * (4 * 2**20 + 1), "over the limit of 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_cannot_be_used_is_refused_with_its_cause(site, body, cause):
    assert re.search(cause, curl(site, new_ask(site), body=body)["error"]["message"])


def test_a_request_that_cannot_be_read_is_refused_with_its_cause(site):
    assert curl(site, "/v1/me", token=f" {TOKEN} ")["principal"] == "developer"
    assert "line break in a token" in curl(site, "/v1/me", token=f"{TOKEN}\r")["error"]["message"]
    assert "64 KiB" in curl(site, "/v1/me", "-H", f"Cookie: {'a' * 70_000}")["error"]["message"]
    assert "64 KiB" in curl(site, f"/v1/me?{'a' * 70_000}")["error"]["message"]
    assert "sess_" in curl(site, "/v1/sessions/mon%20caf%C3%A9")["error"]["message"]


def test_an_app_that_was_saved_as_utf16_is_refused_with_its_cause(folder):
    (app := folder / "wide.py").write_text("import agentruntime", "utf-16")
    with pytest.raises(SetupError, match=r"wide\.py: .*null bytes"):
        load_app(locate(str(app)))


@pytest.mark.parametrize("ending", ["", "/", "/\n"])
def test_a_pasted_token_and_url_work_in_the_client(site, ending):
    with Client.from_env(url=site.server.url + ending, token=f"{TOKEN}\r\n") as client:
        assert client.ask(client.create_session("scripted").id, echo(site) + WORDS).text == WORDS


def test_an_attached_file_is_read_from_any_path_and_without_its_byte_order_mark(site, folder):
    (file := folder / "reçu n° 1.notes").write_bytes(WORDS.encode("utf-8-sig"))
    command = [*COMMAND, "ask", "--data-dir", site.server.data_dir, "--agent", "scripted", "--json", "--attach", file]
    environment = clean_environment() | {"AGENT_RUNTIME_TOKEN": f"{TOKEN}\n"}
    shown = json.loads(subprocess.check_output([*command, echo(site)], env=environment))["text"]
    assert WORDS in shown and "\ufeff" not in shown
    (other := file.with_suffix(".txt")).write_bytes("café".encode("cp1252"))
    refused = subprocess.run([*command, "--attach", other, "Hello"], env=environment, capture_output=True)
    assert refused.returncode and b"Save it as UTF-8" in refused.stderr and other.name.encode() in refused.stderr
    piped = subprocess.run([*command, "-"], input=other.read_bytes(), env=environment, capture_output=True)
    assert piped.returncode and b"not UTF-8" in piped.stderr
    plain = environment | {"PYTHONIOENCODING": "ascii"}
    piped = subprocess.check_output([*command[:-2], "-"], input=(echo(site) + WORDS).encode("utf-8-sig"), env=plain)
    assert json.loads(piped)["text"] == WORDS


def test_a_token_that_floods_is_told_to_wait_and_others_are_served(site):
    flooder = site.person()
    request = f"GET /v1/me HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {flooder.token}\r\n".encode()

    def flood():
        with ExitStack() as stack:
            address = ("127.0.0.1", site.server.port)
            connections = [stack.enter_context(socket.create_connection(address)) for _ in range(50)]
            for connection in connections:
                connection.sendall(
                    (request + b"\r\n") * (REQUESTS_PER_SECOND // 25) + request + b"Connection: close\r\n\r\n"
                )
            answers = b"".join(each.makefile("rb").read() for each in connections).split(b"HTTP/1.1 ")[1:]
        assert site.admin.http.get("/v1/me").status_code == 200
        return [answer for answer in answers if not answer.startswith(b"200")]

    for refusal in eventually(flood):
        assert refusal.startswith(b"503") and b"retry-after: 1\r\n" in refusal and b'"unavailable"' in refusal
    eventually(lambda: flooder.http.get("/v1/me").status_code == 200)


def test_a_full_queue_refuses_more_and_keeps_what_it_has(site):
    run = site.start([gate := Gate(), "First."], agent="scripted", client=site.person())
    gate.wait_reached()
    steer = f"/v1/sessions/{run.session}/turns/{run.turn}/steer"
    answers = [run.client.http.post(steer, json={"text": f"note {n}"}) for n in range(MAX_STEERING + 1)]
    assert [each.status_code for each in answers] == [202] * MAX_STEERING + [503]
    assert answers[-1].headers["Retry-After"]
    gate.release()
    assert run.finish().text.endswith(f"note {MAX_STEERING - 1}")


def planted(where):
    return f"{MARKER}-{where}"


def run_turns_that_hold_markers(site):
    """Gives the Session and the Turn of each."""
    calls = [
        CallTool(name, {"words": planted(f"{name}-{how}"), "how": how})
        for name in ("plain", "fast")
        for how in ("return", "raise", "exit", "refuse", "unwritable")
    ]
    calls += [CallTool("fast", {"words": [planted("invalid")]}), CallTool("fast", f'{{"{planted("malformed")}')]
    complaint = {"error": {"message": planted("provider"), "code": planted("code")}}
    options = {"agent": "scripted", "text": planted("input"), "context": {planted("name"): planted("context")}}
    runs = [
        site.start(calls, CallTool("guarded", {"words": planted("approval")}), **options),
        *(site.start(Status(status, complaint), **options) for status in (400, 401, 500)),
        site.start([planted("reply"), Raw(complaint)], **options),
        site.start([Raw(f"data: {planted('stream')}\n\n".encode())], **options),
        site.start(**options | {"agent": "raising"}),
        site.start(**options | {"agent": "failing"}),
    ]
    site.developer.http.post(f"/v1/approvals/{runs[0].approval().id}/decide", json={"decision": "approved"})
    assert planted("approval") in runs[0].finish().text
    assert {run.finish().status for run in runs[1:]} == {"failed"}
    return runs


def refusals(site, session):
    http, ask = site.developer.http, f"/v1/sessions/{session}/ask"
    answers = [
        http.get("/v1/me", headers={"Authorization": f"Bearer {planted('wrong-token')}"}),
        http.get(f"/v1/sessions/{planted('path')}"),
        http.get(f"/v1/sessions?limit={planted('query')}"),
        http.get(f"/v1/sessions/{session}/views/broken"),
        http.post(ask, content=f'{{"text": "{planted("body")}'),
        http.post(ask, json={"parts": [{"kind": planted("kind")}]}),
        http.post(ask, json={"text": planted("long") * 9000}),
        http.post(ask, json={"text": "a"}, headers={"Idempotency-Key": f"a {planted('header')}"}),
        http.post("/v1/artifacts", content=b"a", headers={"Content-Type": planted("type")}),
        http.post("/v1/chat/completions", json={"model": "scripted", "messages": [{"role": planted("role")}]}),
    ]
    assert all(400 <= each.status_code < 500 for each in answers)
    return "\n".join(each.text for each in answers)


def what_ray_tells(site):
    dashboard = re.search(r"Ray dashboard +(http://127\.0\.0\.1:\d+)", site.server.log)[1]
    headers = {"Authorization": f"Bearer {(site.server.data_dir / 'ray.token').read_text()}"}
    with httpx.Client(base_url=dashboard, headers=headers, timeout=60, trust_env=False) as ray:

        def metrics():
            targets = [target for group in ray.get("/api/prometheus/sd").json() for target in group["targets"]]
            return "".join(ray.get(f"http://{each}/metrics").text for each in targets if each.startswith("127.0.0.1:"))

        eventually(lambda: '"plain"' in ray.get("/api/v0/tasks?limit=5000").text)
        kinds = ("tasks", "actors", "jobs", "workers", "runtime_envs")
        told = {kind: ray.get(f"/api/v0/{kind}?detail=1&limit=5000").raise_for_status().text for kind in kinds}
        assert "SessionActor" in told["actors"]
        told |= {page: ray.get(page).raise_for_status().text for page in ("/logical/actors", "/nodes?view=summary")}
        return told | {"metrics": eventually(lambda: "agentruntime_turns_total" in (text := metrics()) and text)}


def test_no_secret_or_content_reaches_events_errors_logs_metrics_or_rays_metadata(site, postgres):
    runs, http = run_turns_that_hold_markers(site), site.developer.http
    places = {"errors": refusals(site, runs[-1].session)}
    for number, run in enumerate(runs):
        for route in ("", "/events", f"/turns/{run.turn}", f"/turns/{run.turn}/tools"):
            places[f"{route} of run {number}"] = http.get(f"/v1/sessions/{run.session}{route}").raise_for_status().text
    places["approvals"] = http.get("/v1/approvals").text
    places |= what_ray_tells(site)
    ray_logs = [
        each for each in (site.server.data_dir / "ray.scratch/session_latest/logs").rglob("*") if each.is_file()
    ]
    assert ray_logs and "raised RuntimeError" in site.server.log
    for file in (*ray_logs, *site.server.data_dir.glob("*.log"), postgres.child.log):
        places[file.name] = file.read_text(errors="replace")
    places["serve's log"] = site.server.log

    secrets = re.compile(f"{MARKER}[\\w-]*|{site.server.admin_token}")
    assert {place: set(found) for place, text in places.items() if (found := secrets.findall(text))} == {}
