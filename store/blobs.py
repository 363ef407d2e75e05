"""Large content, named by its SHA-256, in S3-compatible object storage or in a folder."""

import asyncio
import hashlib
import os
import re
import secrets
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path
from typing import Any

from agentruntime.errors import RequestError, SetupError, Unavailable

PIECE_BYTES = 256 * 1024
_SEGMENT = re.compile(r"(?!\.+$)[^/\\?\x00-\x1f]{1,255}")
_DIGEST = re.compile(r"[0-9a-f]{64}")
_S3_CONNECT_SECONDS = 3
_S3_SILENCE_SECONDS = 10
_S3_REQUEST_SECONDS = 60
_S3_TRIES = 3


class BlobError(RequestError):
    """Stored content is missing, or does not match its digest. Trying again will not help."""


class Blobs(ABC):
    """Used on one event loop. A `folder` is a relative path; an outage raises `Unavailable`."""

    _outages: tuple[type[Exception], ...] = (OSError,)
    _advice: str

    async def put(self, folder: str, content: bytes) -> str:
        """Store `content` durably, and return its SHA-256 in hex."""
        sha256 = await asyncio.to_thread(lambda: hashlib.sha256(content).hexdigest())
        with self._reporting_outages():
            await self._write(_key(folder, sha256), content)
        return sha256

    async def stream(self, folder: str, sha256: str) -> AsyncGenerator[bytes, None]:
        """The content in pieces. The last one waits for the digest, so corrupt content never arrives whole."""
        digest = hashlib.sha256()
        held = b""
        with self._reporting_outages():
            try:
                async with aclosing(self._read(_key(folder, sha256))) as pieces:
                    async for piece in pieces:
                        if held:
                            yield held
                        digest.update(piece)
                        held = piece
            except FileNotFoundError:
                raise BlobError("stored content is missing from object storage") from None
        if digest.hexdigest() != sha256:
            raise BlobError("stored content is corrupt: it does not match its digest")
        if held:
            yield held

    async def get(self, folder: str, sha256: str) -> bytes:
        return b"".join([piece async for piece in self.stream(folder, sha256)])

    async def delete(self, folder: str, sha256: str) -> None:
        with self._reporting_outages(), suppress(FileNotFoundError):
            await self._delete(_key(folder, sha256))

    async def erase(self, folder: str) -> None:
        """Remove everything below `folder`, if there is anything."""
        with self._reporting_outages():
            await self._erase(_checked(folder))

    async def check(self) -> None:
        """Write, read and erase a probe, so that a missing permission shows at start."""
        folder = f".check-{secrets.token_hex(8)}"
        try:
            await self.get(folder, await self.put(folder, b"check"))
            await self.erase(folder)
        except RequestError as error:
            cause = error.__cause__ or error
            raise SetupError(f"cannot use object storage ({str(cause) or 'timed out'}): {self._advice}") from cause

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _write(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def _read(self, key: str) -> AsyncGenerator[bytes, None]: ...

    @abstractmethod
    async def _delete(self, key: str) -> None: ...

    @abstractmethod
    async def _erase(self, folder: str) -> None: ...

    @contextmanager
    def _reporting_outages(self) -> Iterator[None]:
        try:
            yield
        except self._outages as error:
            raise Unavailable("object storage is unavailable", retry_after=1) from error


def open_blobs(url: str) -> Blobs:
    """`url` is `s3://BUCKET/PREFIX` or a folder's absolute path. Nothing is contacted until the first use."""
    url = url.strip()
    if match := re.fullmatch(r"(?i:s3)://([\w.-]+)(/[^?]*)?", url):
        return _S3Blobs(match[1], "".join(f"{segment}/" for segment in (match[2] or "").split("/") if segment))
    if Path(url).is_absolute():
        return _FolderBlobs(Path(url))
    # The value is not repeated, since a mistaken URL may hold credentials.
    raise SetupError("object storage must be s3://BUCKET/PREFIX, with credentials in AWS_*, or an absolute folder path")


def _checked(folder: str) -> str:
    if not all(_SEGMENT.fullmatch(segment) for segment in folder.split("/")):
        raise ValueError(f"{folder!r} is not a relative path of safe segments")
    return folder


def _key(folder: str, sha256: str) -> str:
    if not _DIGEST.fullmatch(sha256):
        raise ValueError(f"{sha256!r} is not a SHA-256 in hex")
    return f"{_checked(folder)}/{sha256}"


class _FolderBlobs(Blobs):
    def __init__(self, root: Path) -> None:
        self._root = root
        self._advice = f"make {root} a folder that this user can write to, on a disk with free space"

    async def close(self) -> None:
        """Nothing stays open between calls."""

    async def _write(self, key: str, content: bytes) -> None:
        await asyncio.to_thread(self._write_durably, self._root / key, content)

    def _write_durably(self, path: Path, content: bytes) -> None:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            Path(partial).replace(path)
        except OSError:
            Path(partial).unlink(missing_ok=True)
            raise
        # Any of these folders may be new, and whoever made it may not have synced it yet.
        for parent in path.relative_to(self._root).parents:
            _sync_folder(self._root / parent)

    async def _read(self, key: str) -> AsyncGenerator[bytes, None]:
        with await asyncio.to_thread((self._root / key).open, "rb") as file:
            while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield piece

    async def _delete(self, key: str) -> None:
        await asyncio.to_thread((self._root / key).unlink)

    async def _erase(self, folder: str) -> None:
        await asyncio.to_thread(_remove_tree, self._root / folder)


def _remove_tree(path: Path) -> None:
    # A second eraser can take a file from under this one, which stops `rmtree` early.
    while path.exists():
        with suppress(FileNotFoundError):
            shutil.rmtree(path)
            _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _S3Blobs(Blobs):
    def __init__(self, bucket: str, prefix: str) -> None:
        # Without credentials botocore would query the cloud's metadata address, and this variable is its only switch.
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").strip().lower() != "false":
            os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        from aiohttp import ClientError as TransportError
        from botocore.exceptions import BotoCoreError, ClientError
        from s3fs import S3FileSystem

        self._bucket = bucket
        self._prefix = prefix
        self._outages = (OSError, BotoCoreError, ClientError, TransportError)
        self._advice = (
            f"check that the bucket {bucket!r} exists, that AWS_ENDPOINT_URL and AWS_REGION point to it, and that "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY may read, write, list and delete in it "
            "(for an instance role, set AWS_EC2_METADATA_DISABLED=false)"
        )
        self._files = S3FileSystem(
            asynchronous=True,
            skip_instance_cache=True,
            use_listings_cache=False,
            config_kwargs={
                "connect_timeout": _S3_CONNECT_SECONDS,
                "read_timeout": _S3_SILENCE_SECONDS,
                "max_pool_connections": 64,
                "retries": {"mode": "standard", "total_max_attempts": _S3_TRIES},
            },
        )
        # The two counts would multiply, and s3fs's own retries pass over the 500s that S3 gives now and then.
        self._files.retries = 1

    async def close(self) -> None:
        if self._files._s3 is not None:
            await self._files._s3.close()

    async def _call(self, method: str, **arguments: object) -> dict[str, Any]:
        try:
            async with asyncio.timeout(_S3_REQUEST_SECONDS):
                response: dict[str, Any] = await self._files._call_s3(method, Bucket=self._bucket, **arguments)
        except ValueError as error:  # A malformed AWS_ENDPOINT_URL.
            raise OSError(str(error)) from error
        return response

    async def _write(self, key: str, content: bytes) -> None:
        await self._call("put_object", Key=self._prefix + key, Body=content)

    async def _read(self, key: str) -> AsyncGenerator[bytes, None]:
        body = (await self._call("get_object", Key=self._prefix + key))["Body"]
        async with body:
            while piece := await body.read(PIECE_BYTES):
                yield piece

    async def _delete(self, key: str) -> None:
        await self._call("delete_object", Key=self._prefix + key)

    async def _erase(self, folder: str) -> None:
        # s3fs's own `rm` reads names as globs, and says nothing of the keys that a bulk delete left behind.
        while found := (await self._call("list_objects_v2", Prefix=f"{self._prefix}{folder}/")).get("Contents"):
            keys = [{"Key": item["Key"]} for item in found]
            if failures := (await self._call("delete_objects", Delete={"Objects": keys, "Quiet": True})).get("Errors"):
                raise OSError(f"could not delete {len(failures)} objects: {failures[0].get('Code')}")
