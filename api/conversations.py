"""Turning the messages that chat front ends send into Sessions and Inputs."""

import base64
from hashlib import sha256

from agentruntime.api import sessions, uploads, workflows
from agentruntime.api.call import Call
from agentruntime.api.turns import Parts
from agentruntime.errors import InvalidInput, NotFound
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids
from agentruntime.kernel.amounts import UNLIMITED
from agentruntime.kernel.definitions import Revision
from agentruntime.kernel.records import Inheritance
from agentruntime.messages import Attachment, Message
from agentruntime.store.sessions import Duplicate

CALLER_INSTRUCTIONS = "Instructions from the application that I am using:\n"


def earlier_message(role: str, parts: Parts) -> Message:
    """A caller's system message gets only a user's standing: it never replaces the Agent's instructions."""
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    if role == "assistant":
        return Message("assistant", text)
    attachments = tuple(part for part in parts if isinstance(part, Attachment))
    return Message("user", text if role == "user" else CALLER_INSTRUCTIONS + text, attachments=attachments)


async def attachment(call: Call, content_type: str, encoded: str) -> Attachment:
    """Front ends send a conversation's files again with each message, so each is kept once for its owner."""
    try:
        content = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        content = b""
    if not content:
        raise InvalidInput("an attached file is empty, or is not valid base64")
    media_type, content = uploads.as_kept(content_type, content)
    artifacts, owner = call.store.artifacts, call.caller[:2]
    key: tuple[object, ...] = ("file", media_type, sha256(content).hexdigest())
    while True:
        receipt = call.keyed(*key).receipt("upload_artifact")
        try:
            if not (stored := await call.earlier(receipt)):
                return Attachment(await artifacts.upload(*owner, media_type, content, receipt))
            return Attachment((await artifacts.locate(*owner, ids.encode("art", stored.subject))).reference)
        except NotFound:  # Its owner has deleted that copy.
            key = (receipt.id,)
        except Duplicate:
            continue


async def attachment_at(call: Call, url: str) -> Attachment:
    header, found, encoded = url.strip().partition(";base64,")
    if not (found and header.startswith("data:")):
        raise InvalidInput("the runtime fetches no URL: send the file itself, as a data: URL in base64")
    return await attachment(call, header.removeprefix("data:"), encoded)


async def open_session(call: Call, revision: Revision, history: list[Message], receipt: c.Receipt) -> int:
    history = [each for each in history if each.text or each.attachments]
    inheritance = Inheritance(history, {}, ()) if history and revision.definition.kind == "agent" else None
    caller = call.caller
    command = c.Create(caller.tenant, caller.principal, revision.key, UNLIMITED, caller.admin, inheritance)
    return ids.key_of("sess", (await sessions.create(call, revision, command, receipt)).id)


def check_parts(parts: Parts) -> Parts:
    if not (kept := tuple(part for part in parts if not isinstance(part, str) or part.strip())):
        raise InvalidInput("the last of the messages is empty")
    return kept


async def admit(call: Call, session: int, command: c.Admit, receipt: c.Receipt) -> int:
    """Gives the number of its Turn."""
    await workflows.check_input(call, session, command, receipt)
    reply = await call.submit(session, command, receipt)
    return reply.subject if isinstance(reply, c.Done) else reply.number
