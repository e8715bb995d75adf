"""Keeps secrets out of stored files."""

import re
from collections.abc import Callable, Mapping, Sequence

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE|LICENSE|KEY", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=/t/)[\w-]{16,}")
_ASSIGNMENT = re.compile(r"([\w-]+)=([^\s=]\S*)")
# As in --password WORD, also where a list of words is printed. A number is a setting.
_AFTER_FLAG = re.compile(
    r"((?<![\w-])--?(?:[\w-]*[-_])?(?:pass(?:word|wd)?|token|secret|(?:api)?key|auth)(?: +|', ')"
    r"|\bBearer +)(?!-|\d{1,5}\b)[^\s']+",
    re.IGNORECASE,
)
_SHORTEST = 6  # hiding "1" wherever it stands would ruin a log


def without_credentials(text: str) -> str:
    text = _AFTER_FLAG.sub(rf"\1{HIDDEN}", _URL_CREDENTIALS.sub(HIDDEN, text))
    return _ASSIGNMENT.sub(lambda m: f"{m[1]}={HIDDEN}" if is_secret(m[1]) else m[0], text)


def without_secret_words(words: Sequence[str]) -> list[str]:
    """Of a command line, in which a flag tells what the next word is."""
    pairs = zip(["", *words], words, strict=False)
    return [HIDDEN if _AFTER_FLAG.match(f"{flag} {word}") else word for flag, word in pairs]


def is_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def scrubber(env: Mapping[str, str], also: tuple[str, ...]) -> Callable[[str], str]:
    """Hides the values of the variables that look secret, and of those that are named."""
    values = [v for k, v in env.items() if (is_secret(k) or k in also) and len(v) >= _SHORTEST]

    def scrub(text: str) -> str:
        for value in sorted(values, key=len, reverse=True):
            text = text.replace(value, HIDDEN)
        return without_credentials(text)

    return scrub
