"""Requests that are still open when `serve` ends, here because Postgres keeps them waiting."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import psycopg
import pytest

from tests.cluster.desk import APP, WAIT_SECONDS, Desk
from tests.support.services import unique_name, until

HOLD_BACK_PAYMENTS = """
create function hold_back() returns trigger language plpgsql as $$
begin
    if position('pay '::bytea in new.body) > 0 then perform pg_advisory_xact_lock_shared(1); end if;
    return new;
end $$;
create trigger hold_back before insert on runtime.log for each row execute function hold_back();
"""
WAITING = """
select 1 from pg_locks join pg_database on oid = database where not granted and datname = current_database()
"""


@pytest.fixture(scope="module")
def stopped(shared_server, postgres, effects):
    url, key = postgres.new_database(), unique_name()
    with (
        shared_server(APP, "--grace-seconds=1", env=effects.environment, database_url=url) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.developer_token) as api,
        ThreadPoolExecutor() as threads,
    ):
        with psycopg.connect(url) as connection:
            connection.execute(HOLD_BACK_PAYMENTS)
            connection.commit()
            connection.execute("select pg_advisory_xact_lock(1); lock table runtime.tokens")
            messages = [{"role": "user", "content": f"pay {key}"}]
            chat = threads.submit(api.chat.completions.create, model="clerk", messages=messages)
            lookup = threads.submit(Desk(server.url, "a-token-to-look-up").http.get, "/me")
            until(lambda: len(connection.execute(WAITING).fetchall()) == 2, WAIT_SECONDS)
            assert server.stop() == 0
        yield SimpleNamespace(log=server.log, chat=chat, lookup=lookup)


def test_a_request_that_outlasts_serve_is_told_to_come_again(stopped):
    answer = stopped.lookup.result()
    assert (answer.status_code, answer.headers.get("Retry-After")) == (503, "1")
    assert answer.json()["error"]["message"] == "the server is stopping" and "Traceback" not in stopped.log


def test_openais_client_is_told_not_to_repeat_a_turn_that_may_have_begun(stopped):
    error = stopped.chat.exception()
    assert isinstance(error, openai.APIStatusError) and error.status_code == 503
    assert f"/v1/sessions/{error.response.headers['X-Session-ID']}/turns" in error.message
