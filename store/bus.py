"""Redis, which carries live text and wake-ups between API processes. Nothing durable depends on it."""

import asyncio
import logging
from collections.abc import Callable

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from agentruntime.errors import SetupError

TIMEOUT_SECONDS = 2

log = logging.getLogger(__name__)


class Bus:
    def __init__(self, url: str, channel: str) -> None:
        self._channel = channel
        try:
            self._redis = Redis.from_url(
                url,
                retry=Retry(NoBackoff(), 0),
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                health_check_interval=5,
            )
        except ValueError:
            raise SetupError("--redis-url must start with redis://, rediss:// or unix://") from None

    async def publish(self, message: bytes) -> int:
        """Gives how many processes heard it."""
        try:
            return int(await self._redis.publish(self._channel, message))
        except (RedisError, OSError):
            return 0

    async def listen(self, hear: Callable[[bytes], None]) -> None:
        """Until cancelled, reconnecting as needed."""
        connected = True
        while True:
            try:
                async with self._redis.pubsub(ignore_subscribe_messages=True) as subscription:
                    await subscription.subscribe(self._channel)
                    connected = True
                    while True:
                        if message := await subscription.get_message(timeout=1):
                            hear(message["data"])
            except (RedisError, OSError) as error:
                if connected:
                    log.warning("Redis is not reachable (%s): streams fall back on Postgres", type(error).__name__)
                connected = False
                await asyncio.sleep(0.5)

    async def close(self) -> None:
        await self._redis.aclose()
