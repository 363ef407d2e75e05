"""How long each view of the console takes to open, among many Sessions and in a long one.

The long Session is run Turn by Turn. The many are copies, made in SQL, of one that was really run.
Each figure is a whole page load in headless Chromium, from the address to the view's content.
"""

import argparse
import statistics
import time

import psycopg

from agentruntime import Client
from agentruntime.kernel import ids
from bench.harness import ANSWER, QUESTION, serve
from tests.support.browser import chromium, printed_link

AGENT = "tool-turn"
# Playwright's own waits poll too seldom to time anything.
SHOWN = """async () => {
    do await new Promise(requestAnimationFrame);
    while (!document.querySelector("main:not([aria-busy]) > *"));
}"""
COPY = """
with copies as (
    insert into runtime.sessions (key, head, agent, revision, created_at, updated_at, tenant, principal, title)
    select n, head, agent, revision, created_at - n, updated_at - n, tenant, principal, title
    from runtime.sessions, generate_series(1, %(count)s) n where key = %(key)s
    returning key
)
insert into runtime.log select copies.key, head, at, marks, body from copies, runtime.log where session = %(key)s
"""


def fill(server, session_count, turn_count):
    with Client.from_env(url=server.url, token=server.developer_token) as client:
        short, long = (client.create_session(AGENT).id for _ in range(2))
        for session in [short] + [long] * turn_count:
            assert client.ask(session, QUESTION).text == ANSWER
        agent = next(each.id for each in client.list_agents().agents if each.name == AGENT)
    sockets = (server.data_dir / "postgres.scratch").readlink()
    with psycopg.connect(host=str(sockets), user="postgres", autocommit=True) as database:
        database.execute(COPY, {"count": session_count - 2, "key": ids.key_of("sess", short)})
        database.execute("analyze")
        assert database.execute("select count(*) from runtime.sessions").fetchone() == (session_count,)
    return long, agent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with serve() as server, chromium() as browser:
        session, agent = fill(server, args.sessions, args.turns)
        views = {
            "home": ("/", ".choice"),
            "inbox": ("/inbox", "text=Nothing needs you"),
            "sessions": ("/sessions", "tbody tr"),
            "sessions, a filter that none matches": ("/sessions?state=failed", "text=No Session matches"),
            "agents": ("/agents", ".choice"),
            "agent": (f"/agents/{agent}", "text=Revision 1"),
            "chat": (f"/sessions/{session}/chat", f".reply:has-text('{ANSWER}')"),
            "timeline": (f"/sessions/{session}/timeline", f".turn:has-text('Turn {args.turns}') .bar.tool"),
            "artifacts": (f"/sessions/{session}/artifacts", "tbody tr"),
        }
        page = browser.new_page()
        page.goto(printed_link(server))
        page.wait_for_selector(".choice")
        print(f"{args.sessions:,} Sessions, one of {args.turns:,} Turns\n{'view':40}median ms  worst ms")
        for name, (path, content) in views.items():
            times_ms = []
            for _ in range(args.repeats):
                page.goto("about:blank")
                began = time.perf_counter()
                page.goto(f"{server.url}/#{path}", wait_until="commit")
                page.evaluate(SHOWN)
                times_ms.append((time.perf_counter() - began) * 1000)
                assert page.locator(content).count(), f"{name} did not show {content}"
            print(f"{name:40}{statistics.median(times_ms):9.0f}{max(times_ms):10.0f}")


if __name__ == "__main__":
    main()
