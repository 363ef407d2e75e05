"""What outlives a LocalRuntime's restart: all that Postgres and object storage would hold."""

from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256

from agentruntime.errors import NotFound
from agentruntime.kernel import ids, views
from agentruntime.kernel.attention import Matter, decode_matter
from agentruntime.kernel.commands import Submission
from agentruntime.kernel.definitions import Definition, Revision
from agentruntime.kernel.records import Commit, File, Record, decode_commit, encode
from agentruntime.kernel.writer import NO_SESSION, Append


@dataclass
class Log:
    """Commits are kept encoded, so that whatever could not be stored or read back fails here too."""

    bodies: list[bytes] = field(default_factory=list)
    heads: list[int] = field(default_factory=list)

    def commits(self) -> list[Commit]:
        return [decode_commit(body) for body in self.bodies]

    def record(self, number: int) -> Record | None:
        if not 0 < number <= self.heads[-1]:
            return None
        commit = decode_commit(self.bodies[bisect_left(self.heads, number)])
        return commit.records[number - commit.after - 1]


class Memory:
    def __init__(self) -> None:
        self.logs: dict[int, Log] = {}
        self.revisions: dict[int, Revision] = {}
        self.latest: dict[str, Revision] = {}
        self.matters: dict[tuple[int, int], Matter] = {}
        """The open ones."""
        self.due: dict[int, int] = {}
        self.mail: deque[Submission] = deque()
        self.ticks: dict[str, tuple[datetime, int]] = {}
        """Each Schedule's last tick, and the Session that it last started."""

    def log(self, key: int) -> Log:
        if key not in self.logs:
            raise NotFound(NO_SESSION)
        return self.logs[key]

    def declare(self, tenant: str, definition: Definition, now: int) -> None:
        latest = self.latest.get(definition.name)
        if latest is None or latest.definition != definition:
            key, agent = len(self.revisions) + 1, ids.derived_key("agent", tenant, definition.name)
            revision = Revision(key, agent, latest.number + 1 if latest else 1, tenant, now, definition)
            self.revisions[key] = self.latest[definition.name] = revision

    def append(self, append: Append) -> list[Matter]:
        """Gives what has just come to need a person."""
        key = append.session.key
        if append.body:
            log = self.logs.setdefault(key, Log())
            log.bodies.append(append.body)
            log.heads.append(append.session.head)
        self.mail += (Submission(mail.session, mail.command) for mail in append.step.mail)
        news = []
        for matter in append.matters():
            before = self.matters.pop((key, matter.number), None)
            if matter.open:
                self.matters[key, matter.number] = matter = decode_matter(encode(matter))
                if matter.need != "doubt" and (before is None or before.need != matter.need):
                    news.append(matter)
        return news

    async def keep(self, tenant: str, principal: str, session: int, media_type: str, content: bytes) -> File:
        return File(media_type, len(content), sha256(content).hexdigest(), content)

    async def read(self, tenant: str, principal: str, artifact_id: str) -> bytes:
        key, number = ids.decode("art", artifact_id)
        record = self.log(key).record(number)
        file = views.file_in(record) if record else None
        if file is None or file.content is None:
            raise NotFound("there is no such artifact")
        return file.content
