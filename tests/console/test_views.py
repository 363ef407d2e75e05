"""Sessions, timelines, Agents, and the page itself."""

import re

import httpx
from playwright.sync_api import expect

from agentruntime.api.sign_in import new_code
from tests.support.browser import printed_link


def test_sessions_are_filtered_and_one_is_erased(tab, client):
    closed, kept = (client.create_session("governed").id for _ in range(2))
    client.close_session(closed)
    page = tab.visit("/sessions?agent=governed")
    expect(page.get_by_role("link", name=kept)).to_be_visible()
    page.get_by_label("State").select_option("completed")
    expect(page.locator("tbody a")).to_have_text([closed])
    page.reload()
    page.locator("tbody a").click()
    expect(page.get_by_text("This Session is completed")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Actions").click()
    page.get_by_role("button", name="Erase").click()
    expect(page.get_by_role("heading", name="Sessions")).to_be_visible()
    expect(tab.visit(f"/sessions/{closed}").get_by_text("It may have been erased")).to_be_visible()


def test_a_timeline_shows_a_wait_that_takes_a_signal_and_a_child_with_its_cost(tab, client):
    session = client.create_session("relay").id
    turn = client.send_input(session, "hello").turn
    page = tab.visit(f"/sessions/{session}")
    expect(page.get_by_text("Waiting for the signal review")).to_be_visible()
    expect(page.locator(".live")).to_have_text("Asking the helper.")
    page.get_by_role("link", name="Timeline").click()
    page.locator(".operation summary", has_text="review").click()
    page.get_by_label("Payload").fill("fine")
    page.get_by_role("button", name="Send signal").click()
    expect(page.locator(".turn > summary")).to_contain_text(
        re.compile(r"Turn 1hello.*\d+ tokens · \$0\.\d+.*succeeded")
    )
    assert client.reply(session, turn.id).text == "Heard: hello / fine"
    child = page.locator(".operation", has=page.locator(".bar.agent"))
    child.locator("summary").click()
    child.get_by_role("link", name="Open the child Session").click()
    expect(page.locator(".operation .bar.model")).to_have_count(1)


def test_a_policy_saved_in_the_console_governs_its_agent(tab, client):
    page = tab.visit("/agents")
    page.locator("a.choice", has_text="governed").click()
    expect(page.get_by_text("You are a helpful assistant.")).to_be_visible()
    for revision, decision in enumerate(["requires_approval", "denied"], 1):
        page.get_by_role("combobox").select_option(decision)
        page.get_by_role("button", name="Save Policy").click()
        expect(page.get_by_text(f"Revision {revision} is in force.")).to_be_visible()
    assert "A Policy forbids" in client.ask(client.create_session("governed").id, "/keep this").text


def test_no_view_is_wider_than_a_phone(tab, client):
    session = client.create_session("desk").id
    client.ask(session, "/keep " + "w" * 300)
    tabs = [f"/sessions/{session}/{name}" for name in ("chat", "timeline", "artifacts")]
    overflowing = "[...document.querySelectorAll('html, main, .scroller')].some((e) => e.scrollWidth > e.clientWidth)"
    wide = tab.page.viewport_size
    tab.page.set_viewport_size({"width": 360, "height": 700})
    too_wide = [
        path for path in ["/", "/inbox", "/sessions", "/agents", "/api", *tabs] if tab.visit(path).evaluate(overflowing)
    ]
    tab.page.set_viewport_size(wide)
    assert too_wide == []


def test_a_link_signs_in_once_and_signing_out_revokes_its_token(signed_in, stranger, server, admin):
    page = stranger.page
    page.goto(printed_link(server))
    expect(page.get_by_role("alert").first).to_have_text("This link has been used already.")
    page.goto(f"{server.url}/#code={admin.create_sign_in_code().code}")
    expect(page.get_by_role("link", name="Inbox")).to_be_visible()
    assert page.url == f"{server.url}/#/"
    token = page.evaluate("JSON.parse(localStorage['agentruntime.token']).token")
    assert not any(secret in server.log for secret in (token, server.admin_token, server.developer_token))
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert httpx.get(f"{server.url}/v1/me", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_a_code_is_no_token_and_a_stale_or_foreign_one_is_refused(server, admin):
    def call(method, path, bearer):
        return httpx.request(method, f"{server.url}/v1/{path}", headers={"Authorization": f"Bearer {bearer}"})

    code = admin.create_sign_in_code().code
    assert call("GET", "me", code).status_code == 401
    assert "expired" in call("POST", "sign-in", new_code(server.admin_token, -1)).text
    for wrong in (new_code("another runtime's"), code[:-1], "x"):
        assert "incomplete" in call("POST", "sign-in", wrong).text
    token = call("POST", "sign-in", code).json()
    assert (token["principal"], token["roles"]) == ("developer", ["admin"])
    assert call("POST", "admin/sign-in-codes", token["token"]).status_code == 400


def test_the_reference_needs_no_token_and_the_page_may_parse_no_html(stranger, server):
    page = stranger.page
    policy = page.goto(f"{server.url}/docs").headers["content-security-policy"]
    page.get_by_text("/v1/sessions/{session_id}/ask").click()
    expect(page.get_by_text("wait?: number")).to_be_visible()
    assert "default-src 'none'" in policy
    assert page.evaluate("try { document.body.innerHTML = '<b>'; } catch (error) { error.name; }") == "TypeError"
