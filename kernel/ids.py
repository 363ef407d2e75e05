"""Opaque IDs.

Whatever belongs to a Session is named by the Session's 63-bit key and the number of the record that made it, so an
ID leads straight to its row with no index of its own. IDs are scrambled but not secret: ownership authorizes.
"""

from functools import lru_cache
from hashlib import blake2b
from string import ascii_letters, digits
from typing import Literal, get_args

from agentruntime.errors import InvalidInput, NotFound

Kind = Literal["agent", "arev", "sess", "inpt", "turn", "evt", "cur", "art", "appr", "op", "tok", "req"]

KEY_BITS = 63
_NUMBER_BITS = 32
_MODULUS = 62**16
_FACTOR = 0x5F3A9C1E7B24D68F1A2B3C4D
_INVERSE = pow(_FACTOR, -1, _MODULUS)
_ALPHABET = digits + ascii_letters
_PAIRS = [high + low for high in _ALPHABET for low in _ALPHABET]
_PAIR_VALUES = {pair: value for value, pair in enumerate(_PAIRS)}
_OFFSETS = {kind: int.from_bytes(blake2b(kind.encode(), digest_size=11).digest()) for kind in get_args(Kind)}


def _base62(value: int) -> str:
    high, low = divmod(value, 62**8)
    pairs = _PAIRS
    return (
        f"{pairs[high // 62**6]}{pairs[high // 62**4 % 3844]}{pairs[high // 3844 % 3844]}{pairs[high % 3844]}"
        f"{pairs[low // 62**6]}{pairs[low // 62**4 % 3844]}{pairs[low // 3844 % 3844]}{pairs[low % 3844]}"
    )


def encode(kind: Kind, key: int, number: int = 0) -> str:
    return f"{kind}_{_base62(((key << _NUMBER_BITS | number) + _OFFSETS[kind]) * _FACTOR % _MODULUS)}"


def decode(kind: Kind, text: str) -> tuple[int, int]:
    """The key and number in an ID. A well-formed ID that we could not have made gives the key 0, which nothing has."""
    body = text[len(kind) + 1 :]
    if not (text.startswith(f"{kind}_") and len(body) == 16 and body.isascii() and body.isalnum()):
        raise InvalidInput(f"expected an ID of the form {kind}_ followed by 16 letters or digits")
    value = 0
    for start in range(0, 16, 2):
        value = value * 3844 + _PAIR_VALUES[body[start : start + 2]]
    key, number = divmod((value * _INVERSE - _OFFSETS[kind]) % _MODULUS, 1 << _NUMBER_BITS)
    return (0, 0) if key >> KEY_BITS else (key, number)


@lru_cache(maxsize=4096)
def key_of(kind: Kind, text: str) -> int:
    """The key in the ID of something that stands alone, such as a Session."""
    key, number = decode(kind, text)
    return 0 if number else key


def number_in(session: int, kind: Kind, text: str) -> int:
    """The record number in the ID of something inside `session`."""
    key, number = decode(kind, text)
    if key != session or not number:
        raise NotFound("this Session has nothing with that ID")
    return number


def derived_key(*parts: object) -> int:
    """A key that every replay derives alike."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def call_id(session: int, attempt: int, index: int) -> str:
    """The ID that a model sees for one of its calls: nine letters or digits, which the strictest providers demand."""
    return _base62((session + attempt * 64 + index) * _FACTOR % 62**9)[-9:]
