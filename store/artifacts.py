"""Artifacts, wherever they are kept: uploads, and the files, replies and results in a Session's log."""

from collections.abc import AsyncGenerator
from hashlib import sha256
from typing import NamedTuple

from agentruntime.contract import ArtifactReference
from agentruntime.errors import NotFound
from agentruntime.kernel import ids
from agentruntime.kernel.commands import Receipt
from agentruntime.kernel.records import File
from agentruntime.kernel.views import file_in
from agentruntime.store.blobs import BlobError, Blobs
from agentruntime.store.database import Database, new_key
from agentruntime.store.folders import INLINE_BYTES, session_folder, upload_folder
from agentruntime.store.sessions import Duplicate, Sessions, add_receipt

NO_ARTIFACT = "there is no such artifact"


class Located(NamedTuple):
    reference: ArtifactReference
    folder: str
    content: bytes | None


class Artifacts:
    """An upload's ID has the number 0. Any other names a record of a Session."""

    def __init__(self, database: Database, blobs: Blobs, sessions: Sessions) -> None:
        self._database, self._blobs, self._sessions = database, blobs, sessions

    async def _file(self, folder: str, media_type: str, content: bytes) -> File:
        if len(content) <= INLINE_BYTES:
            return File(media_type, len(content), sha256(content).hexdigest(), content)
        return File(media_type, len(content), await self._blobs.put(folder, content))

    async def keep(self, tenant: str, principal: str, session: int, media_type: str, content: bytes) -> File:
        """Make content ready for a Session's log to refer to."""
        folder = session_folder(tenant, principal, session)
        file = await self._file(folder, media_type, content)
        if file.content is None and (row := await self._sessions.row(session)) and row.erased:
            await self._blobs.erase(folder)
        return file

    async def upload(
        self, tenant: str, principal: str, media_type: str, content: bytes, receipt: Receipt
    ) -> ArtifactReference:
        key = new_key()
        folder = upload_folder(tenant, principal, key)
        file = await self._file(folder, media_type, content)
        try:
            async with self._database.transaction() as transaction:
                await add_receipt(transaction, receipt, key)
                await transaction.run(
                    "add_upload", (key, tenant, principal, media_type, file.size_bytes, file.sha256, file.content)
                )
        except Duplicate:
            if file.content is None:
                await self._blobs.erase(folder)
            raise
        return ArtifactReference(ids.encode("art", key), media_type, file.size_bytes, file.sha256)

    async def delete_upload(self, tenant: str, principal: str, artifact_id: str) -> None:
        located = await self.locate(tenant, principal, artifact_id)
        key, number = ids.decode("art", artifact_id)
        if number:
            raise NotFound("that is not an upload: a Session's artifacts are erased with the Session")
        if located.content is None:
            await self._blobs.erase(located.folder)
        await self._database.run("delete_upload", (key,))

    async def locate(self, tenant: str, principal: str, artifact_id: str) -> Located:
        """Authorize and describe an artifact, without opening object storage."""
        key, number = ids.decode("art", artifact_id)
        file, folder = None, upload_folder(tenant, principal, key)
        if not number:
            file = next((File(*row) for row in await self._database.run("upload", (key, tenant, principal))), None)
        elif (row := await self._sessions.row(key)) and (row.tenant, row.principal) == (tenant, principal):
            commit, folder = await self._sessions.commit_of(key, number), row.folder
            file = file_in(commit.records[number - commit.after - 1]) if commit else None
        if file is None:
            raise NotFound(NO_ARTIFACT)
        return Located(
            ArtifactReference(artifact_id, file.media_type, file.size_bytes, file.sha256), folder, file.content
        )

    async def stream(self, located: Located) -> AsyncGenerator[bytes, None]:
        if located.content is None:
            async for piece in self._blobs.stream(located.folder, located.reference.sha256):
                yield piece
        elif sha256(located.content).hexdigest() == located.reference.sha256:
            yield located.content
        else:
            raise BlobError("the stored artifact does not match its digest")

    async def read(self, tenant: str, principal: str, artifact_id: str) -> bytes:
        return b"".join([piece async for piece in self.stream(await self.locate(tenant, principal, artifact_id))])
