"""Artifacts, and Sessions that last: compaction, checkpoints, paging, steering, upgrading, forking and erasing."""

import base64
import random
import socket
from contextlib import contextmanager

import httpx
import pytest
from msgspec.structs import replace
from s3fs import S3FileSystem

from agentruntime.errors import Conflict, NotFound, RequestError, Unavailable
from agentruntime.kernel import ids
from tests.support.conversations import APPS, children, connect, environment, kinds, plain_http, query, start
from tests.support.model_server import CallTool, Gate, Status
from tests.support.services import until

LARGE = random.Random(0).randbytes(1_000_000)


@pytest.fixture(scope="module")
def server(shared_server, model_server, effects):
    with shared_server(APPS / "conversations.py", "--session-actors", 1, env=environment(model_server, effects)) as it:
        yield it


@pytest.fixture(scope="module")
def bucket(s3):
    credentials = {"key": s3.environment["AWS_ACCESS_KEY_ID"], "secret": s3.environment["AWS_SECRET_ACCESS_KEY"]}
    return S3FileSystem(endpoint_url=s3.endpoint, use_listings_cache=False, **credentials)


def blobs(bucket, owner):
    """Those of a Session or of an upload, by its ID."""
    folder = f"/{ids.decode(owner.partition('_')[0], owner)[0]:016x}/"
    return [path for path in bucket.find("tests/blobs") if folder in path]


@contextmanager
def down(service):
    service.stop()
    try:
        yield
    finally:
        service.start()


def wait_parked(server, session):
    until(lambda: query(server, "select writer is null from runtime.sessions where key = %s", session)[0][0])


def all_pages(read, name, session, **options):
    page = read(session, **options)
    items = getattr(page, name)
    while page.next:
        page = read(session, after=page.next, **options)
        items += getattr(page, name)
    return items


def is_summarizing(request):
    return request.messages[0]["content"].startswith("Summarize")


# Artifacts


def test_small_uploads_stay_in_postgres_and_large_ones_go_to_object_storage(client, admin, bucket):
    small, large = client.upload_artifact(b"{}", "Application/JSON; charset=utf-8"), client.upload_artifact(LARGE)
    assert (client.read_artifact(small), b"".join(client.open_artifact(large))) == (b"{}", LARGE)
    assert (len(blobs(bucket, small.id)), len(blobs(bucket, large.id))) == (0, 1)
    assert small.media_type.endswith("+json")
    with pytest.raises(NotFound):
        admin.read_artifact(large)
    client.delete_artifact(large.id)
    assert not blobs(bucket, large.id)
    with pytest.raises(NotFound):
        client.read_artifact(large)


def test_an_oversized_upload_is_refused_before_its_body_is_sent(server):
    head = f"POST /v1/artifacts HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.developer_token}\r\n"
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(f"{head}Content-Length: {2**40}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 400")
    with plain_http(server) as http:
        assert "8 MiB" in http.post("/v1/artifacts", content=iter([LARGE] * 9)).json()["error"]["message"]
        assert "empty" in http.post("/v1/artifacts").json()["error"]["message"]


def test_a_forged_reference_is_as_good_as_absent(client, admin):
    session, own = client.create_session("talker").id, client.upload_artifact(b"mine", "text/plain")
    forged = [replace(own, size_bytes=1), replace(own, sha256="0" * 64), replace(own, id="art_" + "z" * 16)]
    messages = set()
    for reference in (admin.upload_artifact(b"theirs", "text/plain"), *forged):
        with pytest.raises(NotFound) as refusal:
            client.send_input(session, ["Read this", reference])
        messages.add(refusal.value.message)
    assert len(messages) == 1 and not client.list_turns(session).turns


def test_a_corrupt_blob_is_an_error_and_never_wrong_bytes(server, client, bucket, model_server):
    reference = client.upload_artifact(b"true " * 200_000, "image/png")
    (path,) = blobs(bucket, reference.id)
    bucket.pipe(path, b"fake " * 200_000)
    with plain_http(server) as http, pytest.raises(httpx.RemoteProtocolError):
        http.get(f"/v1/artifacts/{reference.id}")
    script = model_server.script("Sorry.")
    client.ask(client.create_session("talker").id, [script.key, reference])
    assert "damaged" in script.requests[0].user_texts[0]
    bucket.rm_file(path)
    with pytest.raises(RequestError, match="missing"):
        client.read_artifact(reference)


def test_text_and_images_reach_the_model_in_this_turn_and_the_next(client, model_server):
    script, session = model_server.script("Seen."), client.create_session("talker").id
    notes, picture = (
        client.upload_artifact("Grüße".encode(), "text/markdown"),
        client.upload_artifact(LARGE, "image/png"),
    )
    client.ask(session, [script.key, notes, picture])
    client.ask(session, "Again")
    for request in script.requests:
        text, image = request.messages[1]["content"]
        assert text["text"].endswith("Grüße")
        assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(LARGE).decode()}"
    assert len(script.requests) == 2 and client.list_messages(session).messages[0].attachments == [notes, picture]


@pytest.mark.parametrize(
    ("media_type", "encoding", "seen"),
    [
        ("text/csv; charset=windows-1252", "cp1252", "]\nGrüße €"),
        ('Text/Plain;format=flowed; Charset="UTF-16"', "utf-16", "]\nGrüße €"),
        ("application/json; charset=utf-8", "utf-8-sig", "]\nGrüße €"),
        ("application/x-sh", "utf-8", "]\nGrüße €"),
        ("application/octet-stream", "cp1252", "is not UTF-8 text and cannot be shown]"),
    ],
)
def test_text_is_read_by_its_declared_charset_and_never_misread(client, model_server, media_type, encoding, seen):
    script, file = model_server.script("Seen."), client.upload_artifact("Grüße €".encode(encoding), media_type)
    client.ask(client.create_session("talker").id, [script.key, file])
    assert script.requests[0].user_texts[0].endswith(seen)


@pytest.mark.parametrize(
    ("media_type", "content", "cause"),
    [
        ("text/plain", "café".encode("cp1252"), "not UTF-8 text. Save it as UTF-8, or name its charset"),
        ("text/plain", "cafe".encode("utf-16-le"), "it has NUL bytes"),
        ("text/plain; charset=us-ascii", "café".encode(), "not ASCII text"),
        *((f"text/plain; charset={name}", b"cafe", "not a known one") for name in ("klingon", "punycode", "zlib")),
    ],
)
def test_text_that_is_not_in_its_charset_is_refused_by_uploads_and_front_ends(server, media_type, content, cause):
    file = {"file_data": f"data:{media_type};base64,{base64.b64encode(content).decode()}"}
    chat = {"model": "talker", "messages": [{"role": "user", "content": [{"type": "file", "file": file}]}]}
    with plain_http(server) as http:
        uploaded = http.post("/v1/artifacts", content=content, headers={"Content-Type": media_type})
        for answer in (uploaded, http.post("/v1/chat/completions", json=chat)):
            assert answer.status_code == 400 and cause in answer.json()["error"]["message"]


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_a_page_of_large_inputs_is_cut_short_and_goes_on(client, order):
    session = client.create_session("reciter").id
    for _ in range(4):
        client.ask(session, ["1 1 ".ljust(65536, "a")] * 32)
    first = client.list_messages(session, order=order)
    rest = client.list_messages(session, order=order, after=first.next)
    assert [sum(each.role == "user" for each in page.messages) for page in (first, rest)] == [2, 2]


def test_a_tools_artifacts_are_indexed_and_its_image_reaches_the_model(client, model_server):
    script = model_server.script(CallTool("draw"), "Drawn.")
    session = client.create_session("talker").id
    assert client.ask(session, script.key).text == "Drawn."
    index = client.list_session_artifacts(session).artifacts
    assert [client.read_artifact(each) for each in index] == [b"\x89PNG drawn", b"a,b\n" * 100_000, b"Drawn."]
    assert client.list_session_artifacts(session, after=index[0].id).artifacts == index[1:]
    assert base64.b64encode(b"\x89PNG drawn").decode() in str(script.requests[1].messages[-1])


def test_a_result_of_20_mb_is_previewed_and_kept_whole(client, model_server, effects, key):
    script = model_server.script(CallTool("dump", {"key": key, "size": 20_000_000}), "Big.")
    effects.release(key)
    session = client.create_session("talker").id
    assert client.ask(session, script.key).text == "Big."
    whole, (preview,) = random.Random(key).randbytes(10_000_000).hex(), script.requests[1].results
    assert len(preview) <= 32 * 1024 and preview.startswith(whole[:30_000]) and "20000000 bytes" in preview
    parts = client.list_messages(session).messages[2].attachments
    assert b"".join(map(client.read_artifact, parts)).decode() == whole


def test_while_object_storage_is_down_no_effect_repeats_and_every_session_wakes(
    server, client, s3, bucket, model_server, effects, key
):
    long, stored = client.create_session("reciter").id, client.upload_artifact(LARGE)
    client.ask(long, "150 10000")
    (checkpoint,) = until(
        lambda: query(server, "select digest from runtime.checkpoints where session = %s and digest is not null", long)
    )[0]
    assert [path.rpartition("/")[2] for path in blobs(bucket, long)] == [checkpoint]
    wait_parked(server, long)
    script = model_server.script(CallTool("dump", {"key": key, "size": 20_000_000}), "Big.")
    with down(s3):
        effects.release(key)
        session, turn = start(client, "talker", script.key)
        woken = client.send_input(long, "1 2").turn
        with pytest.raises(Unavailable):
            client.read_artifact(stored)
        assert (client.reply(session, turn).text, client.reply(long, woken.id).text) == ("Big.", "0 ")
    (preview,) = script.requests[1].results
    assert len(preview) <= 32 * 1024 and "could not be kept" in preview
    assert (effects.count(key), client.read_artifact(stored)) == (1, LARGE)
    assert client.inspect_tool_calls(session, turn).calls[0].state == "succeeded"


# Long Sessions


def test_stored_bytes_grow_linearly_and_what_waking_reads_does_not(server, client, model_server):
    words = random.Random(1)
    model_server.script(lambda request: words.randbytes(100).hex(), key="forgetful")
    session, sizes = client.create_session("forgetful").id, []
    for count in (100, 200):
        for _ in range(count):
            turn = client.send_input(session, words.randbytes(100).hex()).turn
        assert client.reply(session, turn.id, wait=150).status == "succeeded"
        sizes += query(server, "select sum(length(body)) from runtime.log where session = %s", session)[0]
    assert sizes[1] < 3.3 * sizes[0]
    wait_parked(server, session)
    to_read = """select length(c.body) + (select coalesce(sum(length(body)), 0) from runtime.log l
        where l.session = c.session and l.head > c.head) from runtime.checkpoints c where session = %s"""
    assert query(server, to_read, session)[0][0] < 1.5 * sizes[0]
    assert client.ask(session, "Still there?").turn.position == 301


def test_compaction_comes_before_the_window_is_full_and_keeps_the_originals(client, model_server):
    script = model_server.script(
        lambda request: "A summary." if is_summarizing(request) else "Noted.", key="forgetful", context_window=4000
    )
    session, texts = client.create_session("forgetful").id, [f"{number} " * 1000 for number in range(12)]
    assert [client.ask(session, text).text for text in texts] == ["Noted."] * 12
    assert not script.refusals and "session.compacted" in kinds(client, session)
    assert "A summary." in script.requests[-1].user_texts[0]
    assert [message.text for message in client.list_messages(session).messages][::2] == texts


@pytest.mark.parametrize("summarizer_works", [True, False])
def test_one_result_that_overflows_the_window_is_survived(client, model_server, effects, key, summarizer_works):
    summary = f"A summary of {key}." if summarizer_works else Status(400)
    replies = iter(["Hello.", CallTool("dump", {"key": key, "size": 30_000}), "Done.", "Next."])
    script = model_server.script(
        lambda request: summary if is_summarizing(request) else next(replies), key=key, context_window=5000
    )
    effects.release(key)
    session = client.create_session("talker").id
    texts = [client.ask(session, f"{script.key} {number}").text for number in range(3)]
    assert texts == ["Hello.", "Done.", "Next."] and effects.count(key) == 1
    assert script.refusals and all("context length" in refusal for refusal in script.refusals)
    assert any(map(is_summarizing, script.requests))
    assert len(client.list_messages(session).messages[4].text) == 30_000


@pytest.mark.parametrize("limit", [1, 3])
def test_lists_page_in_both_orders(client, model_server, effects, key, limit):
    call, session = CallTool("pause", {"key": key}), client.create_session("talker").id
    script = model_server.script(lambda request: "Done." if request.results else [call, call])
    turns = [client.send_input(session, f"{script.key} {number}").turn.id for number in range(5)]
    listed = all_pages(client.list_turns, "turns", session, limit=limit)
    assert [turn.state for turn in listed] == ["running"] + ["queued"] * 4
    effects.release(key)
    client.reply(session, turns[-1])
    messages = client.list_messages(session).messages
    assert [message.role for message in messages] == ["user", "assistant", "tool", "tool", "assistant"] * 5
    for order, step in (("asc", 1), ("desc", -1)):
        assert all_pages(client.list_messages, "messages", session, order=order, limit=limit) == messages[::step]
        listed = all_pages(client.list_turns, "turns", session, order=order, limit=limit)
        assert [turn.id for turn in listed] == turns[::step]


def test_sessions_are_listed_newest_first(server, admin, key):
    with connect(server, admin.create_token(key).token) as own:
        made = [own.create_session("talker") for _ in range(5)]
        listed = all_pages(lambda _, **options: own.list_sessions(**options), "sessions", None, limit=2)
    assert {each.id for each in listed} == {each.id for each in made}
    assert [each.created_at for each in listed] == [each.created_at for each in reversed(made)]


def test_steering_is_read_before_the_next_call_and_may_replace_the_context(client, model_server, effects, key):
    gate = Gate()
    call = CallTool("pause", {"key": key})
    script = model_server.script(call, call, [gate, "Red."], "Blue.")
    session, turn = start(client, "talker", script.key, context={"page": 1})
    effects.wait_for(key)
    client.steer(session, turn, "In French", context={"page": 2})
    effects.release(key)
    gate.wait_reached()
    client.steer(session, turn, "No, blue")
    gate.release()
    assert client.reply(session, turn).text == "Blue."
    assert [request.user_texts[-1] for request in script.requests] == [script.key, "In French", "In French", "No, blue"]
    assert effects.notes(key) == [{"page": 1}, {"page": 2}] and not script.refusals
    with pytest.raises(Conflict):
        client.steer(session, turn, "Too late")


def test_the_context_is_unchanged_by_suspension_and_by_later_inputs(server, client, model_server, effects, key):
    script = model_server.script(CallTool("pay", {"key": key}), "Paid.")
    session = client.create_session("talker").id
    (approval,) = client.ask(session, script.key, context={"cart": [1, "ü"]}).approvals
    later = client.send_input(session, "Later", context={"cart": []}).turn
    wait_parked(server, session)
    client.approve(approval.id)
    assert client.reply(session, later.id).text == "Paid."
    assert effects.notes(key) == [{"cart": [1, "ü"]}]


def test_an_idle_session_is_upgraded_as_a_recorded_step(client, admin, model_server, key):
    gate = Gate()
    script = model_server.script([gate, "Yes."])
    first = admin.create_agent(key, model_profile="scripted", instructions="Be old.")
    session, _ = start(client, key, script.key)
    second = admin.revise_agent(first.id, model_profile="scripted", instructions="Be new.")
    with pytest.raises(Conflict, match="idle"):
        client.upgrade_session(session)
    gate.release()
    client.ask(session, "Pinned")
    assert client.upgrade_session(session).agent_revision_id == second.revision_id
    client.ask(session, "Upgraded")
    assert [request.messages[0]["content"] for request in script.requests] == ["Be old.", "Be old.", "Be new."]
    assert script.requests[2].user_texts == [script.key, "Pinned", "Upgraded"]
    assert "session.upgraded" in kinds(client, session)
    with pytest.raises(Conflict, match="older"):
        client.upgrade_session(session, first.revision_id)


def test_a_fork_takes_the_history_and_no_pending_work(client, model_server, effects, key):
    script = model_server.script(CallTool("pay", {"key": key}), "Forked.", "Paid.")
    source = client.create_session("talker").id
    waiting = client.ask(source, script.key)
    fork = client.fork_session(source, idempotency_key=key).id
    assert client.fork_session(source, idempotency_key=key).id == fork
    assert not client.list_approvals(session_id=fork).approvals and client.get_budget(fork).tokens.spent == 0
    assert client.ask(fork, "And now?").text == "Forked."
    assert script.requests[1].user_texts == [script.key, "And now?"] and effects.count(key) == 0
    client.approve(waiting.approvals[0].id)
    assert client.reply(source, waiting.turn.id).text == "Paid."
    client.delete_session(source)
    assert [each.role for each in client.list_messages(fork).messages] == [
        "user",
        "assistant",
        "tool",
        "user",
        "assistant",
    ]


def test_delete_erases_a_tree_stops_its_work_and_cannot_be_undone(server, client, bucket, model_server, effects, key):
    def delegating(*steps):
        return CallTool("helper", {"input": (script := model_server.script(*steps)).key}), script

    gate, late = Gate(), f"{key}-late"
    effects.release(key)
    talking, talker = delegating(CallTool("dump", {"key": key, "size": 500_000}), ["Well", gate])
    working, _ = delegating(CallTool("dump", {"key": late, "size": 500_000}))
    text = model_server.script([talking, working]).key
    root = client.create_session("boss", idempotency_key=f"{key}-create").id
    turn = client.send_input(root, text, idempotency_key=f"{key}-input").turn.id
    gate.wait_reached()
    effects.wait_for(late)
    tree = [root, *children(client, root, turn)]
    assert len(tree) == 3 and blobs(bucket, tree[1])
    with pytest.raises(Conflict):
        client.delete_session(tree[1])

    client.delete_session(root)
    talker.requests[1].wait_closed()
    effects.release(late)
    for again in (
        lambda: client.create_session("boss", idempotency_key=f"{key}-create"),
        lambda: client.send_input(root, text, idempotency_key=f"{key}-input"),
        lambda: client.ask(root, "Anyone?"),
        lambda: client.list_messages(tree[1]),
    ):
        with pytest.raises(NotFound):
            again()
    client.delete_session(root)
    assert root not in [each.id for each in client.list_sessions().sessions]
    # A graceful stop waits for the late Outcome, and for whatever becomes of it.
    assert server.stop() == 0
    for session in tree:
        assert not blobs(bucket, session)
        assert query(server, "select erased, title from runtime.sessions where key = %s", session) == [(True, None)]
        for table in ("log", "checkpoints", "claims", "matters", "mail"):
            assert not query(server, f"select from runtime.{table} where session = %s", session)
    server.start()
