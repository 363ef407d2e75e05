"""A caller who tries again, with the same key, whenever it is told to."""

from pathlib import Path

import httpx

from tests.support.services import unique_name, until

APP = Path(__file__).with_name("app.py")
WAIT_SECONDS = 150


class Desk:
    def __init__(self, url, token="developer-token"):
        headers = {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(base_url=f"{url}/v1", headers=headers, timeout=90, trust_env=False, verify=False)

    def call(self, path, body=None):
        headers = {"Idempotency-Key": unique_name()}

        def attempt():
            response = self.http.request("GET" if body is None else "POST", path, json=body, headers=headers)
            return response.status_code != 503 and [response.raise_for_status().json()]

        return until(attempt, WAIT_SECONDS)[0]

    def open(self, agent="clerk"):
        return self.call("/sessions", {"agent": agent})["id"]

    def send(self, text, session=None):
        """The Session and the Turn."""
        session = session or self.open()
        return session, self.call(f"/sessions/{session}/ask?wait=0", {"text": text})["turn"]["id"]

    def reply(self, session, turn):
        def ended():
            answer = self.call(f"/sessions/{session}/turns/{turn}/reply?wait=5")
            return answer["turn"].get("completed_at") and answer

        answer = until(ended, WAIT_SECONDS)
        return answer["text"] if answer["turn"]["state"] == "succeeded" else answer["turn"]["state"]

    def ask(self, text, session=None):
        return self.reply(*self.send(text, session))

    def approve(self, session):
        path = f"/approvals?state=pending&session_id={session}"
        [approval] = until(lambda: self.call(path)["approvals"], WAIT_SECONDS)
        self.call(f"/approvals/{approval['id']}/decide", {"decision": "approved"})

    def events(self, session):
        return [event["kind"] for event in self.call(f"/sessions/{session}/events")["events"]]

    def state(self, session):
        return self.call(f"/sessions/{session}")["session"]["state"]
