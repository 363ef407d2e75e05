"""Chatting in the console, in a real browser against a real runtime."""

import base64

from playwright.sync_api import expect

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
HOSTILE = (
    '<img src=x onerror="window.ran=1"><script>window.ran=1</script> '
    "![cat](http://127.0.0.1:{port}/cat.png) [run](javascript:window.ran=1)"
)


def chat(tab, client, agent="desk"):
    session = client.create_session(agent).id
    page = tab.visit(f"/sessions/{session}")
    expect(page.get_by_text(session)).to_be_visible()
    return page, session


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message", exact=True)).to_have_value("")


def test_a_chat_begins_at_home_and_renders_markdown(tab):
    page = tab.visit("/")
    page.get_by_role("radio", name="desk").check()
    say(page, "a **bold** `x < y` &amp; [link](https://example.com/a)\n\n- one\n- two\n\n| h |\n|---|\n| cell |")
    reply = page.get_by_role("log").locator(".reply")
    expect(reply.locator("p")).to_have_text("Heard: a bold x < y & link")
    expect(reply.locator("strong, li, td")).to_have_text(["bold", "one", "two", "cell"])
    expect(reply.get_by_role("link")).to_have_attribute("href", "https://example.com/a")
    expect(page.get_by_role("navigation", name="Recent").get_by_role("link").first).to_contain_text("a **bold**")


def test_a_reload_in_mid_reply_loses_neither_the_reply_nor_the_draft(tab, client, gates):
    page, _ = chat(tab, client)
    say(page, "/hold reload")
    expect(page.locator(".live strong")).to_have_text("first half")
    page.get_by_label("Message", exact=True).fill("an unsent thought")
    page.reload()
    expect(page.locator(".live")).to_have_text("Café ☕ first half,")
    expect(page.get_by_label("Message", exact=True)).to_have_value("an unsent thought")
    (gates / "reload").touch()
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    expect(page.locator(".reply")).to_have_text(["Café ☕ first half, second half."])


def test_steering_reaches_the_running_turn_and_a_queued_message_the_next(tab, client, gates):
    page, session = chat(tab, client)
    say(page, "/hold steer")
    expect(page.get_by_role("button", name="Steer")).to_be_visible()
    say(page, "turn left")
    page.get_by_label("Message", exact=True).fill("afterwards")
    page.get_by_role("button", name="Queue").click()
    expect(page.locator(".said", has_text="Queued")).to_contain_text("afterwards")
    (gates / "steer").touch()
    expect(page.locator(".reply")).to_contain_text(["second half.", "Heard: turn left", "Heard: afterwards"])
    assert len(client.list_turns(session).turns) == 2


def test_stop_cancels_the_turn_and_a_failure_is_explained(tab, client):
    page, session = chat(tab, client)
    say(page, "/hold never")
    expect(page.locator(".live")).to_be_visible()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped.")).to_be_visible()
    say(page, "/fail")
    expect(page.get_by_text("This Turn failed")).to_be_visible()
    assert [turn.state for turn in client.list_turns(session).turns] == ["cancelled", "failed"]


def test_attachments_are_sent_and_shown_and_an_empty_one_is_refused(tab, client):
    page, _ = chat(tab, client)
    files = [("empty.txt", "text/plain", b""), ("notes.txt", "text/plain", b"kettle"), ("dot.png", "image/png", PIXEL)]
    page.locator("input[type=file]").set_input_files([{"name": n, "mimeType": t, "buffer": b} for n, t, b in files])
    expect(page.get_by_text("Cannot attach empty.txt")).to_be_visible()
    sheet = {"name": "sums.csv", "mimeType": "application/vnd.ms-excel", "buffer": "café".encode("cp1252")}
    page.locator("input[type=file]").set_input_files([sheet])
    expect(page.get_by_text("Cannot attach sums.csv: The file is not UTF-8 text. Save it as UTF-8")).to_be_visible()
    say(page, "read this")
    expect(page.locator(".reply")).to_contain_text("kettle")
    page.get_by_role("button", name="image/png").click()
    expect(page.get_by_role("dialog").get_by_role("img")).to_have_js_property("naturalWidth", 1)
    page.keyboard.press("Escape")


def test_a_send_whose_answer_is_lost_keeps_its_text_and_is_not_doubled(tab, client):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page, session = chat(tab, client)
    page.route("**/inputs", lose_the_answer, times=1)
    page.get_by_label("Message", exact=True).fill("once only")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The runtime is not answering")
    expect(page.get_by_role("log").locator(".reply")).to_have_text("Heard: once only")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("Message", exact=True)).to_have_value("")
    assert len(client.list_turns(session).turns) == 1


def test_markup_from_a_user_a_model_a_tool_and_an_artifact_stays_text(tab, client, server, tmp_path):
    page, _ = chat(tab, client)
    hostile = HOSTILE.format(port=server.port)
    say(page, f"/keep {hostile}")
    expect(page.get_by_role("log").locator(".reply")).to_contain_text("<script>window.ran=1</script>")
    expect(page.locator(".said")).to_have_text(f"/keep {hostile}")
    page.locator(".call summary").click()
    expect(page.locator(".call pre").last).to_have_text(hostile)
    expect(page.locator(".reply a")).to_have_text(["Image: cat"])
    expect(page.locator("main :is(img, script)")).to_have_count(0)

    page.get_by_role("link", name="Artifacts").click()
    row = page.get_by_role("row").filter(has_text="text/html")
    row.get_by_role("button").first.click()
    expect(page.get_by_role("dialog").locator("pre")).to_have_text(hostile)
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        row.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename.endswith(".html")
    assert download.value.path().read_text() == hostile
    assert page.evaluate("window.ran") is None
    assert not [url for url in tab.requested if url.endswith(("cat.png", "/x"))]


def test_a_long_chat_opens_at_its_end_and_pages_back(tab, client):
    session = client.create_session("desk").id
    for number in range(30):
        client.ask(session, f"number {number}")
    page = tab.visit(f"/sessions/{session}")
    expect(page.get_by_text("Heard: number 29")).to_be_in_viewport()
    expect(page.locator(".said")).to_have_count(25)
    page.get_by_role("button", name="Show earlier messages").click()
    expect(page.locator(".said")).to_have_text([f"number {number}" for number in range(30)])


def test_live_text_joins_pieces_that_overlap_or_come_early(tab):
    joined = tab.visit("/").evaluate(
        """async () => {
            const live = new (await import("/console/lib/live_text.js")).LiveText();
            const steps = [[8, " ok"], [0, "né"], [0, "né\\n\\n"], [3, "\\n\\n☕"]].map(([offset, text]) => {
                live.add({ offset, text });
                return live.text;
            });
            return [...steps, live.beyond(["né"]), live.beyond(["né", "☕ ok, and more"])];
        }"""
    )
    assert joined == ["", "né", "né\n\n", "né\n\n☕ ok", "☕ ok", ""]
