"""What a caller's file is kept as."""

import codecs
from email.message import Message

from agentruntime.errors import InvalidInput
from agentruntime.executors.files import bare_media_type, checked, text_in
from agentruntime.media import is_text
from agentruntime.messages import Artifact

# Python has codecs for these too. They are not charsets, and some take quadratic time.
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")


def as_kept(content_type: str, content: bytes) -> tuple[str, bytes]:
    """Its media type and bytes. Text is always kept as UTF-8, since the media type is kept without its charset."""
    media_type = bare_media_type(content_type)
    if not is_text(media_type):
        return media_type, content
    header = Message()
    header["Content-Type"] = content_type
    try:
        charset = codecs.lookup(header.get_content_charset() or "utf-8").name
        if charset in _NOT_CHARSETS:
            raise LookupError
        text = text_in(content, charset)
    except (LookupError, ValueError):
        raise InvalidInput("the file's charset is not a known one, such as utf-8, utf-16 or windows-1252") from None
    if text is None:
        cause = ": it has NUL bytes, as UTF-16 and binary files do" if charset == "utf-8" and 0 in content else ""
        raise InvalidInput(
            f"the file is not {charset.upper()} text{cause}. Save it as UTF-8, or name its charset in its"
            f" media type, as in {media_type}; charset=windows-1252"
        )
    return checked(Artifact(text, media_type))
