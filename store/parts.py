"""The store as one process sees it."""

from dataclasses import dataclass, field

from agentruntime.store.artifacts import Artifacts
from agentruntime.store.blobs import open_blobs
from agentruntime.store.catalog import Catalog
from agentruntime.store.database import Database
from agentruntime.store.leases import Leases
from agentruntime.store.ledger import Ledger
from agentruntime.store.matters import Matters
from agentruntime.store.schedules import Schedules
from agentruntime.store.sessions import Sessions
from agentruntime.store.tokens import Tokens


@dataclass(frozen=True)
class StoreConfig:
    database_url: str = field(repr=False)
    blob_url: str


class Store:
    def __init__(self, config: StoreConfig, connections: int = 4) -> None:
        self.database = Database(config.database_url, connections)
        self.blobs = open_blobs(config.blob_url)
        self.ledger = Ledger(self.database)
        self.leases = Leases(self.database)
        self.catalog = Catalog(self.database)
        self.sessions = Sessions(self.database, self.blobs)
        self.artifacts = Artifacts(self.database, self.blobs, self.sessions)
        self.matters = Matters(self.database)
        self.schedules = Schedules(self.database)
        self.tokens = Tokens(self.database)

    async def open(self) -> None:
        await self.database.open()

    async def close(self) -> None:
        await self.database.close()
        await self.blobs.close()
