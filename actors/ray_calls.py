"""Calls that ask Ray's head something. They block for as long as it is away, so none runs on an event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

Result = TypeVar("Result")


def in_thread(function: Callable[..., Result], *arguments: object) -> asyncio.Future[Result]:
    """Unlike `asyncio.to_thread`, a call that hangs neither uses up a shared thread nor keeps the process alive."""
    result: Future[Result] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(function(*arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="ray call", daemon=True).start()
    return asyncio.wrap_future(result)


async def ask_named(name: str, namespace: str, method: str) -> Any:
    """Raises `ValueError` if there is no such actor."""
    return await getattr(await in_thread(ray.get_actor, name, namespace), method).remote()


def kill(handle: Any) -> asyncio.Future[None]:
    return in_thread(ray.kill, handle)


def on_node(node_id: str) -> dict[str, Any]:
    """Options for a task or an actor that runs there or nowhere, and takes none of the CPUs that tools ask for."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False), "num_cpus": 0}
