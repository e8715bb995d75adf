"""Hides the secrets in a text: those that their form gives away, and those seen before."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from urllib.parse import quote, unquote

from perfgate.scrubber.marks import HIDDEN as HIDDEN
from perfgate.scrubber.marks import mark_at_start, without_digests
from perfgate.scrubber.names import PLAIN_WORD, holds_secret
from perfgate.scrubber.patterns import BETWEEN_WORDS, secret_spans
from perfgate.scrubber.shapes import Span, key_spans

_SHORTEST = 6  # Hiding "1" wherever it stands would ruin a log.
_SHORTEST_TOKEN = 16  # A user name in a URL that is this long is taken for a token.
_MARK = re.compile(re.escape(HIDDEN))


class _Known:
    """The secret values that this process has met, in each spelling that a program may echo."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.distinctive: frozenset[str] = frozenset()
        # A password such as "postgres" may also be a benchmark's name, which must stay readable.
        self.plain_words: frozenset[str] = frozenset()

    def add(self, values: Iterable[str]) -> None:
        spellings = {spelling for value in values for spelling in _spellings(value)}
        if spellings:
            with self._lock:
                self.distinctive |= set(filter(is_distinctive, spellings))
                self.plain_words |= spellings - self.distinctive


def is_distinctive(value: str) -> bool:
    """Whether the value is unlikely to stand in a text for any other reason."""
    return len(value) >= _SHORTEST and not re.fullmatch(PLAIN_WORD, value)


def _spellings(value: str) -> set[str]:
    quoted = quote(value, safe="", errors="replace")
    spellings = {value, unquote(value), quoted, json.dumps(value)[1:-1], repr(value)[1:-1]}
    # Some fields of a matrix are read in any case, and with _ for -.
    spellings |= {value.lower(), value.lower().replace("-", "_")}
    spellings |= {line.strip() for line in value.splitlines()}
    return {
        spelling for spelling in spellings if len(spelling) >= _SHORTEST and HIDDEN not in spelling
    }


def _joined(words: Sequence[str]) -> str:
    return "".join(BETWEEN_WORDS + word for word in words)


@lru_cache(maxsize=4096)  # The files of a fleet repeat the same few texts.
def secrets_in(words: tuple[str, ...]) -> frozenset[str]:
    """Returns the secrets in a command, or in any other list of texts."""
    found = set()
    for text in (_joined(words), *words):
        for start, end in secret_spans(text):
            found.add(text[start:end])
            user, colon, password = text[start:end].partition(":")
            if colon and text.endswith("://", 0, start):
                found |= {password, user} if len(user) >= _SHORTEST_TOKEN else {password}
    return frozenset(found)


def remember(words: Sequence[str]) -> None:
    """Remembers the secrets in these words, so that they are hidden even where they stand alone."""
    _known().add(secrets_in(tuple(words)))


def remember_variables(env: Mapping[str, str]) -> None:
    _known().add(_secrets_of(env))


def _secrets_of(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if holds_secret(name, value):
            yield value
        yield from secrets_in((value,))


@cache
def _known() -> _Known:
    known = _Known()
    known.add(_secrets_of(os.environ))
    return known


def hide(text: str) -> str:
    """Hides the secrets in any text that is about to be stored or shown."""
    return _hidden(text, _known().distinctive)


def hide_output(text: str, also: Iterable[str] = ()) -> str:
    """Hides more, in what another program printed: passwords that are plain words, and `also`."""
    more = {spelling for value in also for spelling in _spellings(value)}
    return _hidden(text, _known().distinctive | _known().plain_words | more)


def hide_by_form(text: str) -> str:
    """Gives the same result in every process, whichever secrets it has met."""
    return _hidden(text, ())


def hide_words(words: Sequence[str]) -> list[str]:
    """Hides the secrets in a command, in which a flag tells what the next word is."""
    return hide(_joined(words)).split(BETWEEN_WORDS)[1:]


def hide_variable(name: str, value: str) -> str:
    return HIDDEN if holds_secret(name, value) else hide(value)


def hide_keys(text: str) -> str:
    """Hides only keys of a known shape, and digests. It leaves code, or a whole page, working."""
    text = without_digests(text)
    return _replaced(text, list(key_spans(text)), hide_keys)


def _hidden(text: str, values: Iterable[str]) -> str:
    text = without_digests(text)
    spans = secret_spans(text)
    for value in values:
        if value in text:
            spans += [found.span() for found in re.finditer(re.escape(value), text)]
    return _replaced(text, spans, lambda rest: _hidden(rest, values))


def _replaced(text: str, spans: Sequence[Span], hide_rest: Callable[[str], str]) -> str:
    if not spans:
        return text
    parts, done = [], 0
    for start, end in merged([*spans, *(mark.span() for mark in _MARK.finditer(text))]):
        mark = mark_at_start(text[start:end])
        hidden = mark + hide_rest(text[start + len(mark) : end]) if mark else HIDDEN
        parts += [text[done:start], hidden]
        done = end
    return "".join(parts) + text[done:]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Returns the spans in order, with those that overlap made into one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        elif start < end:
            result.append((start, end))
    return result
