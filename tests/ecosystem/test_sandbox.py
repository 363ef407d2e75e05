"""Scripts in the real interpreter, on the real kernel."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from agentruntime import Agent, App, Budget, DefinitionError, FunctionModel, Sandbox, ToolContext, ToolError, tool
from agentruntime.errors import SetupError
from agentruntime.testing import LocalRuntime
from tests.ecosystem.stand_ins import call, obedient
from tests.support.manual import example, run_example


@tool(name="shop.price", read_only=True)
async def price(item: str, ctx: ToolContext, count: int = 1) -> dict:
    if item == "unicorn":
        raise ToolError("no such item")
    ctx.deps.append(item)
    return {"cents": len(item) * count}


@tool(approval=True)
async def pay(cents: int, ctx: ToolContext) -> str:
    ctx.deps.append(cents)
    return "paid"


@tool(name="input", read_only=True)
async def bulk() -> list[int]:
    return list(range(100_000))


echo = Agent("echo", model=FunctionModel(lambda messages: messages[-1].text.upper()))


def runtime_for(done=None, forgetful=False, **sandbox):
    agent = Agent("coder", model=obedient, tools=[price, pay, bulk, echo.as_tool(), Sandbox(**sandbox)])
    now = datetime(2030, 1, 2, tzinfo=UTC)
    return LocalRuntime(App(agents=[agent]), deps=[] if done is None else done, forgetful=forgetful, now=now)


def run(runtime, script):
    return runtime.ask("coder", call("run_script", input=script))


@pytest.fixture(scope="module")
def runtime():
    with runtime_for(cpu_seconds=0.3, max_calls=5) as runtime:
        yield runtime


@pytest.mark.parametrize("forgetful", [False, True])
def test_a_script_waits_for_approval_and_repeats_nothing(forgetful):
    script = """
import asyncio, datetime, random
luck = random.randint(1, 10**9)
found = await asyncio.gather(*[shop_price(item, count=2) for item in {"tea", "scone"}])
print("asked on", datetime.date.today())
print(await pay(sum(each["cents"] for each in found) + luck))
luck
"""
    with runtime_for(done := [], forgetful) as runtime:
        reply = run(runtime, script)
        assert (reply.status, sorted(done)) == ("waiting_for_approval", ["scone", "tea"])
        runtime.restart(down_for=timedelta(hours=23))
        *printed, luck = runtime.approve(reply.approvals[0]).text.splitlines()
        assert (printed, done[2:]) == (["asked on 2030-01-02", "paid"], [16 + int(luck)])
        assert [each.kind for each in runtime.events(reply)].count("sandbox_operation.finalized") == 1


def test_a_denial_is_an_exception_and_a_cancel_stops_the_script():
    with runtime_for(done := []) as runtime:
        reply = run(runtime, "try:\n    await pay(1)\nexcept PermissionError as error:\n    print(error)")
        assert "A person denied" in runtime.deny(reply.approvals[0]).text
        reply = runtime.cancel(run(runtime, "await pay(1)"))
        assert (reply.status, runtime.inbox(), done) == ("cancelled", [], [])
        assert "sandbox_operation.finalized" in [each.kind for each in runtime.events(reply)]


@pytest.mark.parametrize(
    ("script", "result"),
    [
        ("6 * 7", "42"),
        ("```python\nprint('fenced')\n```", "fenced"),
        ("x = 1", "ended with no value"),
        ("sum(await input())", "4999950000"),
        ("await echo('hi')", "HI"),
        ("shop_price('tea')", "Calls of shop.price were never awaited"),
        ("await shop_price('unicorn')", "RuntimeError: no such item"),
        ("await shop_price(count='many')", "The arguments are not valid"),
        ("await shop_price(1, 2, 3)", "TypeError: shop_price was given too many arguments"),
        ("await shop_price(len)", "TypeError"),
        ("await run_script('1')", "NameError"),
        ("def (", "SyntaxError"),
        ("print('so far')\nawait shop_price('tea')\n1 / 0", "so far\nThe script failed. The 1 tool calls"),
        ("print('\\0')", "\ufffd"),
        ("while True:\n    await shop_price('tea')", "at most 5 tool calls"),
        ("while True:\n    try:\n        pass\n    except BaseException:\n        pass", "TimeoutError"),
        ("'a' * 10**9", "MemoryError"),
        ("10**5000", "too large to show"),
        ("await shop_price([10**5000])", "ValueError"),
        ("a = ['x' * 999]\nfor _ in range(50):\n    a = [a, a]\na", "too large to show"),
        ("a = 'x' * 999\nfor _ in range(50):\n    a = {1: a, 2: a}\nawait shop_price(a)", "are over 1 MiB"),
        ("import socket", "ModuleNotFoundError"),
        ("import os\nos.environ", "not supported"),
        ("import time\ntime.sleep(60)", "not supported"),
    ],
)
def test_the_model_reads_what_became_of_its_script(runtime, script, result):
    assert result in run(runtime, script).text


def test_a_value_that_is_nested_too_deeply_is_cut_or_left_out(runtime):
    """The interpreter cuts it at 1,000 levels. Whether `repr` goes that deep depends on Python's version."""
    text = run(runtime, "a = []\nfor _ in range(5000):\n    a = [a]\na").text
    assert text.strip("[]") in ("'<deeply nested>'", "The script ended with a value that is too large to show.")


def test_a_script_has_no_files_and_its_output_is_bounded(runtime, tmp_path):
    (path := tmp_path / "private").write_text("mine")
    for script in (f"open({str(path)!r}).read()", f"open({str(path)!r}, 'w').write('theirs')"):
        assert "PermissionError" in run(runtime, script).text
    assert path.read_text() == "mine"
    assert len(run(runtime, "for _ in range(999):\n    print('x' * 999)\n'y' * 10**6").text) <= 32 * 1024


def test_the_time_limit_covers_the_whole_script():
    with runtime_for(cpu_seconds=0.2) as runtime:
        script = "while True:\n    for _ in range(500_000):\n        pass\n    await shop_price('tea')"
        assert "TimeoutError" in run(runtime, script).text


def test_a_sandbox_can_be_narrowed_and_its_budget_holds():
    with runtime_for(done := [], tools=["shop.price"], budget=Budget(steps=3)) as runtime:
        assert "NameError" in run(runtime, "await pay(1)").text
        assert "budget of steps" in run(runtime, "while True:\n    await shop_price('tea')").text
        assert done == ["tea"] * 3


def test_a_script_has_the_tools_of_its_sessions_revision_and_no_others():
    def app_with(*tools):
        return App(agents=[Agent("coder", model=obedient, tools=[*tools, Sandbox()])])

    script = call("run_script", input="print(await shop_price('tea'))\nlen(await input())")
    with LocalRuntime(app_with(price), deps=[]) as runtime:
        old = runtime.create_session("coder")
        runtime.restart(app_with(price, bulk))
        assert runtime.ask("coder", script).text == "{'cents': 3}\n100000"
        assert runtime.ask(old, script).text.startswith("{'cents': 3}\nThe script failed")
        runtime.upgrade(old)
        assert runtime.ask(old, script).text.endswith("100000")


@pytest.mark.parametrize("script", ["print('x' * (SIZE - 1))", "'x' * SIZE"])
def test_what_a_script_prints_and_its_value_are_each_cut_past_16_kib(runtime, script):
    whole, cut = (run(runtime, f"SIZE = {size}\n{script}").text for size in (16384, 16385))
    assert (len(whole), "…" in whole) == (16384, False)
    assert (len(cut.encode()), "…" in cut) == (16384, True)


def test_mistakes_are_refused_at_the_start(monkeypatch):
    with pytest.raises(DefinitionError, match="names prize"):
        runtime_for(tools=["prize"])
    with pytest.raises(DefinitionError, match="only an Agent's own"):
        App(tools=[Sandbox()])
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(SetupError, match=r"pip install 'agentruntime\[sandbox\]'"):
        runtime_for()


def test_the_documented_example():
    with LocalRuntime(run_example("sandbox.md", "Sandboxed scripts")["app"], models=obedient) as runtime:
        reply = runtime.ask("billing", call("run_script", input=example("sandbox.md", "A script")))
        assert runtime.approve(reply.approvals[0]).text == "['reminded bob']"
