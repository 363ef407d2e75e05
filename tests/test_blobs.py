"""The same behaviour from a folder and from MinIO."""

import asyncio
import hashlib
import os
import secrets

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Service

from agentruntime.errors import SetupError, Unavailable
from agentruntime.store.blobs import PIECE_BYTES, BlobError, open_blobs

LARGE = os.urandom(3 * PIECE_BYTES + 1)


@pytest.fixture
def s3_url(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    return f"{s3.url}/{secrets.token_hex(4)}/"


@pytest.fixture(params=["folder", "s3"])
def url(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "blobs")


@pytest.fixture
async def opened():
    stores = []

    def opened(url):
        stores.append(open_blobs(url))
        return stores[-1]

    yield opened
    for store in stores:
        await store.close()


@pytest.fixture
def blobs(opened, url):
    return opened(url)


@pytest.mark.parametrize("content", [b"", b"\0small", LARGE], ids=["empty", "small", "large"])
async def test_content_comes_back_in_bounded_pieces(blobs, opened, url, content):
    [sha256] = set(await asyncio.gather(*(blobs.put("owner/session", content) for _ in range(4))))
    assert sha256 == hashlib.sha256(content).hexdigest()
    pieces = [piece async for piece in opened(url).stream("owner/session", sha256)]
    assert b"".join(pieces) == content
    assert all(len(piece) <= PIECE_BYTES for piece in pieces)


@pytest.mark.parametrize("damaged", [LARGE[::-1], LARGE[:10], b""], ids=["changed", "truncated", "emptied"])
async def test_corrupt_content_never_arrives_whole_and_storing_it_again_repairs_it(blobs, damaged):
    sha256 = await blobs.put("a", LARGE)
    await blobs._write(f"a/{sha256}", damaged)
    received_bytes = 0
    with pytest.raises(BlobError, match="corrupt"):
        async for piece in blobs.stream("a", sha256):
            received_bytes += len(piece)
    assert received_bytes < max(len(damaged), 1)
    assert await blobs.get("a", await blobs.put("a", LARGE)) == LARGE


async def test_delete_and_erase_are_idempotent_and_spare_neighbours(blobs):
    for folder in ("o/s1", "o/s1/deep", "o/s10", "o/s2"):
        sha256 = await blobs.put(folder, b"content")
    for _ in range(2):
        await asyncio.gather(blobs.erase("o/s1"), blobs.erase("o/s1"), blobs.delete("o/s2", sha256))
    for folder in ("o/s1", "o/s1/deep", "o/s2"):
        with pytest.raises(BlobError, match="missing"):
            await blobs.get(folder, sha256)
    assert await blobs.get("o/s10", sha256) == b"content"


async def test_unsafe_paths_are_refused(blobs):
    for folder in ("", "/a", "a/../b", "a//b", "."):
        with pytest.raises(ValueError, match="safe segments"):
            await blobs.erase(folder)
    with pytest.raises(ValueError, match="SHA-256"):
        await blobs.get("a", "../b")


async def test_a_folder_is_checked_without_a_trace_and_a_bad_one_is_explained(opened, tmp_path):
    await opened(f" {tmp_path}\n").check()
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="can write to"):
        await opened(str(tmp_path / "file")).check()
    with pytest.raises(Unavailable):
        await opened(str(tmp_path / "file")).put("a", b"content")


@pytest.mark.parametrize("url", ["", "relative", "gs://bucket", "s3://", "s3://key:hunter2@bucket"])
def test_other_urls_are_refused(url):
    with pytest.raises(SetupError, match="s3://BUCKET/PREFIX") as caught:
        open_blobs(url)
    assert "hunter2" not in str(caught.value)


async def test_a_bucket_is_checked_and_a_bad_setup_is_explained(opened, s3_url, monkeypatch):
    await opened(s3_url).check()
    with pytest.raises(SetupError, match="bucket does not exist"):
        await opened("s3://no-such-bucket").check()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(SetupError, match="signature") as caught:
        await opened(s3_url).check()
    assert "hunter2" not in str(caught.value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "not a url")
    with pytest.raises(SetupError, match="Invalid endpoint"):
        await opened(s3_url).check()


@pytest.mark.parametrize(("given", "expected"), [("", "true"), ("0", "true"), ("false", "false")])
def test_instance_metadata_is_off_unless_asked_for(monkeypatch, given, expected):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", given)
    open_blobs("s3://never-contacted")
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == expected


async def test_an_outage_is_unavailable_and_passes(opened, s3, s3_url):
    blobs = opened(s3_url)
    sha256 = await blobs.put("a", b"content")
    s3.stop()
    try:
        calls = blobs.put("a", b"more"), blobs.get("a", sha256), blobs.delete("a", sha256), blobs.erase("a")
        errors = await asyncio.gather(*calls, return_exceptions=True)
    finally:
        s3.start()
    assert [type(error) for error in errors] == [Unavailable] * 4
    assert await blobs.get("a", sha256) == b"content"


async def test_a_passing_error_of_the_service_is_retried(opened, s3_url, monkeypatch):
    statuses = [200, 500]

    async def answer(request):
        await request.read()
        return web.Response(status=statuses.pop())

    application = web.Application()
    application.router.add_put("/{key:.*}", answer)
    async with Service(application) as service:
        monkeypatch.setenv("AWS_ENDPOINT_URL", str(service.make_url("")))
        await opened(s3_url).put("a", b"content")
    assert not statuses
