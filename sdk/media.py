"""How a model is given a file, by its media type."""

IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("+json", "+xml", "/xml", "/yaml", "/x-yaml", "/toml"))


def may_be_shown(media_type: str) -> bool:
    """Systems give source code, logs and tables all manner of types, so only these are never taken for text."""
    return media_type in IMAGE_TYPES or is_text(media_type) or not media_type.startswith(("image/", "application/pdf"))
