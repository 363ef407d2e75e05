"""Putting the layers together in the `serve` process, and running them until told to stop."""

import asyncio
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
import uvloop

from agentruntime.actors import tracing
from agentruntime.actors.config import ActorConfig, namespace_of
from agentruntime.actors.hub import Hub
from agentruntime.actors.leaseholder import prepare_process
from agentruntime.actors.lookout import Lookout
from agentruntime.actors.pool import Pool
from agentruntime.actors.sweep import Sweep
from agentruntime.actors.timekeeper import Timekeeper
from agentruntime.actors.versions import app_version
from agentruntime.api.application import build
from agentruntime.api.backend import LOCAL_TENANT, ApiConfig, Backend
from agentruntime.api.connection import Connection
from agentruntime.cluster.services import Services
from agentruntime.cluster.settings import Settings
from agentruntime.errors import SetupError
from agentruntime.executors.loading import load_app
from agentruntime.executors.program import Program
from agentruntime.store.bus import Bus
from agentruntime.store.database import new_key
from agentruntime.store.parts import Store, StoreConfig
from agentruntime.store.schema import migrate

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours, since the actors must drain too."""
        yield


def run(settings: Settings, services: Services, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    if alarm := uvloop.run(_run(settings, services, listener, on_ready)):
        raise SetupError(alarm)


async def _backend(settings: Settings, services: Services) -> Backend:
    program = Program(load_app(services.app_location))
    store_id = await migrate(services.database_url)
    store_config = StoreConfig(services.database_url, services.blob_url)
    store = Store(store_config, connections=8)
    await store.open()
    await store.blobs.check()
    if services.exclusive:
        await store.leases.revoke_all()
    actors = ActorConfig(
        app_location=services.app_location,
        app_version=app_version(services.app_location) if settings.ray_address else "",
        store=store_config,
        namespace=namespace_of(store_id),
        pool=new_key(),
        placement=settings.placement,
        session_actors=settings.session_actors,
        lease_seconds=settings.lease_seconds,
        bounds=settings.bounds,
        tracing=tracing.variables(),
    )
    api = ApiConfig(
        admin_token=services.admin_token,
        developer_token=services.developer_token,
        cors_origins=settings.cors_origin,
        dashboard_url=services.dashboard_url,
        event_retention_days=settings.event_retention_days,
        max_requests_per_second=settings.max_requests_per_second,
    )
    hub = Hub(store.sessions, Bus(settings.redis_url, actors.namespace) if settings.redis_url else None)
    return Backend(api, program, store, Pool(actors, store, hub), hub)


async def _run(settings: Settings, services: Services, listener: socket.socket, on_ready: Callable[[], None]) -> str:
    """Gives the reason if it had to stop without being told to."""
    backend = await _backend(settings, services)
    pool, store = backend.pool, backend.store
    sweep = Sweep(pool, store, settings.lease_seconds)

    def is_ready() -> bool:
        return pool.ready and sweep.reachable

    try:
        starting = asyncio.create_task(pool.start())
        for tenant in {LOCAL_TENANT, *await store.catalog.tenants()}:
            await backend.declared(tenant)
        app = build(backend, is_ready)
        await starting
        config = uvicorn.Config(
            app,
            lifespan="off",
            http=Connection,
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=8192,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=round(settings.grace_seconds) + 5,
        )
        server = _Server(config)
        timekeeper = Timekeeper(backend.program, pool, store)
        background = [asyncio.create_task(each) for each in (sweep.run(), backend.hub.run(), timekeeper.run())]
        serving = asyncio.create_task(server.serve([listener]))
        prepare_process()
        on_ready()
        alarm = asyncio.create_task(Lookout(pool, store, is_ready, settings.lease_seconds).run())
        await _first_of(serving, alarm, _stop_signal())

        server.should_exit = True
        backend.hub.close()
        await _first_of(asyncio.create_task(pool.drain(settings.grace_seconds)), _stop_signal())
        await _first_of(serving, asyncio.create_task(asyncio.sleep(2)))
        for task in background:
            task.cancel()
        return alarm.result() if alarm.done() else ""
    finally:
        await store.close()


def _stop_signal() -> asyncio.Future[object]:
    """A second one cuts the grace period short."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stopping.set)
    return asyncio.ensure_future(stopping.wait())


async def _first_of(*futures: asyncio.Future[Any]) -> None:
    done, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    for future in done:
        future.result()
