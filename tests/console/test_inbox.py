"""Dealing with what needs a person."""

from playwright.sync_api import expect

from agentruntime import Budget


def card(page, session):
    return page.get_by_role("article").filter(has=page.locator(f"a[href$={session}]"))


def test_an_approval_is_granted_in_the_chat_by_keyboard(tab, client):
    session = client.create_session("desk").id
    client.ask(session, "/refund A7\u202e")
    page = tab.visit(f"/sessions/{session}")
    expect(page.get_by_role("article")).to_contain_text('refund(text="A7\\u202e")')
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("1")
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_role("log")).to_contain_text("The tool said: refunded A7")
    expect(page.get_by_role("article")).to_have_count(0)


def test_an_approval_is_denied_in_the_inbox(tab, client):
    session = client.create_session("desk").id
    turn = client.ask(session, "/refund B2").turn
    page = tab.visit("/inbox")
    card(page, session).get_by_role("button", name="Deny").click()
    expect(card(page, session)).to_have_count(0)
    assert "denied" in client.reply(session, turn.id).text


def test_a_supervisor_signs_in_with_a_token_and_decides_what_the_owner_cannot(tab, stranger, client, admin):
    session = client.create_session("desk").id
    client.ask(session, "/discount 50%")
    page = tab.visit(f"/sessions/{session}")
    expect(page.get_by_text("Waiting for someone else with the role supervisor")).to_be_visible()

    theirs = stranger.visit("/inbox")
    theirs.get_by_label("token").fill("not-a-token")
    theirs.keyboard.press("Enter")
    expect(theirs.get_by_role("alert")).to_contain_text("unknown, expired or revoked")
    token = admin.create_token("sam", roles=["supervisor"])
    theirs.get_by_label("token").fill(f" Bearer {token.token} ")
    theirs.keyboard.press("Enter")
    theirs.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("log")).to_contain_text("discounted 50%")
    admin.revoke_token(token.id)
    expect(theirs.get_by_text("Your sign-in has expired or was revoked.")).to_be_visible()


def test_an_unknown_outcome_shows_its_evidence_and_is_settled(tab, client):
    session = client.create_session("desk").id
    turn = client.ask(session, "/wire $40").turn
    page = tab.visit("/inbox")
    unknown = card(page, session)
    expect(unknown).to_contain_text("ConnectionResetError")
    unknown.get_by_role("textbox").fill('{"receipt": 12345678901234567890}')
    unknown.get_by_role("button", name="It happened").click()
    expect(unknown).to_have_count(0)
    assert client.reply(session, turn.id).text == 'The tool said: {"receipt":12345678901234567890}'


def test_a_spent_budget_is_raised(tab, client):
    session = client.create_session("desk", budget=Budget(tokens=10)).id
    turn = client.ask(session, "hello").turn
    page = tab.visit("/inbox")
    spent = card(page, session)
    spent.get_by_label("New limit (tokens)").fill("lots")
    page.keyboard.press("Enter")
    expect(spent.get_by_role("alert")).to_contain_text('"lots" is not an amount')
    spent.get_by_label("New limit (tokens)").fill(" 50,000 ")
    spent.get_by_role("button", name="Raise budget").click()
    expect(spent).to_have_count(0)
    assert client.reply(session, turn.id).text == "Heard: hello"
    tab.visit(f"/sessions/{session}/timeline")
    expect(page.get_by_role("meter", name="Tokens")).to_have_attribute("aria-valuemax", "50000")
