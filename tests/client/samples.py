"""What the client's tests share: a client on scripted answers, ways to call either kind, and sample bodies."""

import hashlib
import inspect

import pydantic

from agentruntime import (
    Bounds,
)
from agentruntime.client import new_request_id
from tests import scripted_server as canned
from tests.scripted_server import (
    ARTIFACT,
)


def build(kind, script, **bounds):
    return kind(
        base_url="http://127.0.0.1:1/",
        transport=script,
        token="secret\n",
        request_ids=new_request_id,
        bounds=Bounds(**bounds),
    )


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def drain(stream, items=None):
    items = [] if items is None else items
    if hasattr(stream, "__anext__"):
        async for item in stream:
            items.append(item)
    else:
        items.extend(stream)
    return items


class Review(pydantic.BaseModel):
    stars: int = pydantic.Field(alias="Stars")


CONTENT = b"twelve bytes"
DIGEST = hashlib.sha256(CONTENT).hexdigest()
REFERENCE = {"id": ARTIFACT, "media_type": "text/plain", "size_bytes": 12, "sha256": DIGEST}


OPEN, ENDED = canned.session(), canned.turn()
