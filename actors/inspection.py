"""Making sure that a node has the same app, database and bucket as the `serve` that would use it."""

import asyncio
import secrets
from contextlib import suppress

import ray

from agentruntime.actors.config import ActorConfig, namespace_of
from agentruntime.actors.ray_calls import on_node
from agentruntime.actors.versions import load_program
from agentruntime.errors import RequestError, SetupError, Unavailable
from agentruntime.store.parts import Store

INSPECTION_SECONDS = 60


async def _storage_problem(config: ActorConfig, folder: str, digest: str) -> str:
    store = Store(config.store, connections=1)
    await store.open()
    try:
        try:
            same_database = config.namespace == namespace_of(await store.leases.store_id())
        except Unavailable:
            same_database = False
        if not same_database:
            return "It does not reach this database at --database-url. Give an address that is the same on every node."
        await store.blobs.get(folder, digest)
    except RequestError:
        return "It cannot read what this process stores at --blob-url. Give every node the same AWS_... variables."
    finally:
        await store.close()
    return ""


def find_problem(config: ActorConfig, folder: str, digest: str) -> str:
    try:
        load_program(config)
    except SetupError as error:
        return str(error)
    return asyncio.run(_storage_problem(config, folder, digest))


_find_problem = ray.remote(max_retries=0)(lambda *arguments: find_problem(*arguments))


async def inspect_node(config: ActorConfig, store: Store, node_id: str) -> str:
    """What is wrong with the node, if anything. Raises a `RayError` or `TimeoutError` if that cannot be told now."""
    folder = f".check-{secrets.token_hex(8)}"
    try:
        async with asyncio.timeout(INSPECTION_SECONDS):
            digest = await store.blobs.put(folder, folder.encode())
            task = _find_problem.options(name="inspect node", **on_node(node_id))
            problem: str = await task.remote(config, folder, digest)
            if problem:
                # An outage is not the node's fault.
                await store.leases.store_id()
                await store.blobs.get(folder, digest)
            return problem
    except RequestError as outage:
        raise TimeoutError from outage
    finally:
        with suppress(RequestError):
            await store.blobs.erase(folder)
