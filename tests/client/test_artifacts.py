"""Reading artifacts, and verifying them."""

import pytest

from agentruntime import (
    ProtocolError,
)
from agentruntime.contract import ArtifactReference
from tests.client.samples import CONTENT, DIGEST, REFERENCE, done, drain
from tests.scripted_server import (
    ARTIFACT,
    Pieces,
    answer,
)


def download(*pieces, **changes):
    headers = {"Content-Type": "text/plain", "Content-Length": "12", "Digest": f"sha-256={DIGEST}"} | changes
    return answer(Pieces(pieces), headers=headers)


async def test_an_artifact_streams(connect):
    client, _ = connect(download(b"twelve", b" bytes"), download(CONTENT))
    stream = client.open_artifact(ARTIFACT)
    assert await drain(stream) == [b"twelve", b" bytes"]
    assert (stream.media_type, stream.size_bytes) == ("text/plain", 12)
    assert await done(client.read_artifact(ArtifactReference(**REFERENCE))) == CONTENT


@pytest.mark.parametrize(
    ("respond", "artifact", "why"),
    [
        (download(b"twelve bites"), ARTIFACT, "match its digest"),
        (download(b"twelve"), ARTIFACT, "declared size"),
        (download(CONTENT, Digest=""), ARTIFACT, "no digest"),
        (download(CONTENT, CONTENT), ARTIFACT, "20 bytes"),
        (download(CONTENT), ArtifactReference(**REFERENCE | {"sha256": "0" * 64}), "match its digest"),
    ],
)
async def test_a_damaged_artifact_is_rejected(connect, respond, artifact, why):
    client, _ = connect(respond, respond, artifact_bytes=20)
    with pytest.raises(ProtocolError, match=why):
        await drain(client.open_artifact(artifact))
    with pytest.raises(ProtocolError, match=why):
        await done(client.read_artifact(artifact))
