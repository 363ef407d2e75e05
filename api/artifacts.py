"""Uploading, listing and reading artifacts."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from hashlib import sha256

from agentruntime import contract
from agentruntime.api import uploads
from agentruntime.api.call import Call
from agentruntime.api.routing import Routes, Sent
from agentruntime.errors import InvalidInput
from agentruntime.executors.files import bare_media_type
from agentruntime.kernel import ids, views
from agentruntime.kernel import records as r
from agentruntime.kernel.writer import Mark
from agentruntime.store.sessions import Duplicate

PAGE = 256
# A browser must never run what a user, a model or a tool has written.
_INERT = (
    (b"content-disposition", b"attachment"),
    (b"content-security-policy", b"sandbox; default-src 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"private, no-transform"),
)

routes = Routes()


@routes.add("POST", "/v1/artifacts", 201, reads="application/octet-stream")
async def upload_artifact(call: Call) -> contract.ArtifactReference:
    """The body is the content, from 1 byte to 8 MiB, and `Content-Type` its media type. Text is kept as UTF-8."""
    content_type = call.header("content-type") or "application/octet-stream"
    if bare_media_type(content_type) in ("application/x-www-form-urlencoded", "multipart/form-data"):
        raise InvalidInput(
            "send the file itself with its own type, as in curl --data-binary @FILE -H 'Content-Type: text/plain'"
        )
    if not (content := await call.content(contract.MAX_ARTIFACT_BYTES)):
        raise InvalidInput("an artifact cannot be empty")
    media_type, content = uploads.as_kept(content_type, content)
    digest, caller = sha256(content).hexdigest(), call.caller
    receipt = call.receipt("upload_artifact", media_type, digest)
    try:
        return await call.store.artifacts.upload(caller.tenant, caller.principal, media_type, content, receipt)
    except Duplicate:
        artifact_id = ids.encode("art", (await call.replayed(receipt)).subject)
        return (await call.store.artifacts.locate(caller.tenant, caller.principal, artifact_id)).reference


@routes.add("GET", "/v1/artifacts/{artifact_id}", answers={200: "*/*"})
async def read_artifact(call: Call, artifact_id: str) -> Sent:
    """The content. A transfer whose content fails its digest is cut off before its end."""
    located = await call.store.artifacts.locate(call.caller.tenant, call.caller.principal, artifact_id)
    reference, pieces = located.reference, call.store.artifacts.stream(located)
    first = await anext(pieces)  # While a failure can still be answered with its envelope.

    async def content() -> AsyncGenerator[bytes, None]:
        async with aclosing(pieces):
            yield first
            async for piece in pieces:
                yield piece

    described = (
        (b"content-type", reference.media_type.encode()),
        (b"content-length", b"%d" % reference.size_bytes),
        (b"digest", f"sha-256={reference.sha256}".encode()),
    )
    return Sent(200, content(), described + _INERT)


@routes.add("DELETE", "/v1/artifacts/{artifact_id}")
async def delete_artifact(call: Call, artifact_id: str) -> contract.Empty:
    """Erase an upload. Uploads belong to their principal, so erasing a Session leaves them."""
    await call.store.artifacts.delete_upload(call.caller.tenant, call.caller.principal, artifact_id)
    return contract.Empty()


@routes.add("GET", "/v1/sessions/{session_id}/artifacts")
async def list_session_artifacts(
    call: Call, session_id: str, after: contract.ArtifactID | None = None
) -> contract.ArtifactPage:
    """What the Session has made, oldest first: its Turns' outputs, and its tools' and workflows' artifacts."""
    session = (await call.session(session_id)).key
    position = ids.number_in(session, "art", after) if after else 0
    found: dict[int, contract.ArtifactReference] = {}
    async with aclosing(call.store.sessions.commits(session, position, Mark.ARTIFACT | Mark.TURN_END)) as commits:
        async for commit in commits:
            for number, record in commit.numbered():
                if isinstance(record, r.ArtifactStored):
                    found[number] = views.reference(session, number, record.file)
                elif isinstance(record, r.TurnEnded) and (output := views.turn(session, record.summary).output):
                    found[record.summary.output] = output
            if len(found) > PAGE + len(commit.records):
                break
    references = [found[number] for number in sorted(found) if number > position]
    return contract.ArtifactPage(references[:PAGE], len(references) > PAGE)
