"""The console's files. They hold no data, so they need no token."""

from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

FOLDER = Path(__file__).with_name("console")
MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
# A second fence, behind building the page from text: with Trusted Types, the browser refuses to parse any HTML string.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": POLICY,
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
}


def _route(path: str, file: Path) -> Route:
    content = file.read_bytes()
    headers = HEADERS | {"etag": f'"{sha256(content).hexdigest()[:32]}"'}

    async def serve(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=MEDIA_TYPES[file.suffix])

    return Route(path, serve, include_in_schema=False)


def routes() -> Iterator[Route]:
    """`/docs` is the console's own reference, since FastAPI's runs scripts from another host beside our tokens."""
    for path in ("/", "/docs"):
        yield _route(path, FOLDER / "index.html")
    for file in FOLDER.rglob("*"):
        if file.suffix in MEDIA_TYPES and file.suffix != ".html":
            yield _route(f"/console/{file.relative_to(FOLDER).as_posix()}", file)
