"""Keeps hidden text comparable, so that hiding never changes a verdict.

A text that is compared later carries a digest of what it was. Two such texts are the same if their
digests are, whatever was hidden in each.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from perfgate.scrubber.patterns import Span, secret_spans
from perfgate.scrubber.text import (
    HIDDEN,
    hide,
    hide_variable,
    is_distinctive,
    is_mark,
    merged,
    secrets_in,
)

_SEALED = re.compile(r"(.*) \(digest ([\da-f]{10})\)", re.DOTALL)
# After a sweep's value may come the next one, or the name of one of the program's numbers.
_OWN_PART = re.compile(r"/(?=\w+=|[a-z_-]+$)")
# The names that end in a secret, and where it stands. A fault or a glob has only the name to go by.
_SWEPT: dict[str, Span] = {}


@lru_cache(maxsize=4096)
def digest(text: str) -> str:
    """It is scrypt, to make guessing slow. Stored files depend on these parameters."""
    content = text.encode(errors="backslashreplace")
    return hashlib.scrypt(content, salt=b"perfgate", n=2**12, r=8, p=1, dklen=5).hex()


def with_digest(text: str, of_clear: str | None) -> str:
    return f"{text} (digest {of_clear})" if of_clear else text


def _split(text: str) -> tuple[str, str | None]:
    found = _SEALED.fullmatch(text)
    return (found[1], found[2]) if found else (text, None)


def without_digest(text: str) -> str:
    return _split(text)[0]


def seal(key: str, value: str, hidden: str | None = None) -> str:
    """Hides a value that will be compared, unless the caller gives it `hidden`, and adds a digest.

    A key such as `env.NAME` is a variable's.
    """
    text, of_clear = _split(value)
    if hidden is None:
        hidden = hide_variable(key[4:], text) if key.startswith("env.") else hide(text)
    if hidden != text and HIDDEN not in text:
        of_clear = digest(text)
    return with_digest(hidden, of_clear)


def same(one: str | None, other: str | None, may_rotate: bool = False) -> bool:
    """Whether two values were equal before anything in them was hidden.

    With `may_rotate`, their secrets may differ. That is also all that can be told of a value which
    an earlier release hid without a digest.
    """
    if one == other or one is None or other is None:
        return one == other
    sides = [_split(one), _split(other)]
    if not may_rotate and HIDDEN not in one + other:
        return False
    if not may_rotate and all(of_clear or HIDDEN not in text for text, of_clear in sides):
        return len({of_clear or digest(text) for text, of_clear in sides}) == 1
    first, second = (text for text, _ in sides)
    return _fits(first, second) or _fits(second, first) or hide(first) == hide(second)


def _fits(hidden: str, text: str) -> bool:
    pattern = r"\S+".join(map(re.escape, hidden.split(HIDDEN)))
    return hidden == HIDDEN or bool(re.fullmatch(pattern, text))


def differing(
    one: Mapping[str, str], other: Mapping[str, str], may_rotate: bool = False
) -> list[str]:
    """The keys whose values are not the `same`."""
    return [key for key in {**one, **other} if not same(one.get(key), other.get(key), may_rotate)]


def _swept_secrets(name: str, command: Sequence[str]) -> list[Span]:
    for secret in filter(is_distinctive, secrets_in(tuple(command))):
        for found in re.finditer(rf"(?<==){re.escape(secret)}(?=/|$)", name):
            _SWEPT[name[: found.end()]] = found.span()
    starts = (name[: found.start()] for found in re.finditer("/|$", name))
    return [_SWEPT[start] for start in starts if start in _SWEPT]


def hide_in_name(name: str, command: Sequence[str] = ()) -> str:
    """Hides the secrets in a benchmark's name, each behind its own digest so that two stay two.

    A sweep puts its values into the name, and only the `command` may show that one is a secret.
    """
    spans = secret_spans(name)
    if "=" in name:
        spans += _swept_secrets(name, command)
    for start, end in reversed(merged(spans)):
        secret = name[start:end]
        if name[start - 1 : start] == "=":
            secret = _OWN_PART.split(secret)[0]
        if secret != "*" and not is_mark(name[start:end]):
            name = f"{name[:start]}{HIDDEN}~{digest(secret)}{name[start + len(secret) :]}"
    return name
