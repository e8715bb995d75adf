"""This module removes home folders, names and serial numbers from a text."""

import re
from collections.abc import Callable, Iterable, Mapping

_HOME = re.compile(r"(?<![\w./-])(?:/(?:home|Users)/[^/\s:\"']+|/root(?![\w.-]))")
_UUID = re.compile(r"(?:GPU-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SERIAL = re.compile(r"(?i)\b(serial[ _]?(?:number|no)?\s*[:=]\s*)[\w-]+")


def anonymiser(homes: Iterable[str], names: Mapping[str, str]) -> Callable[[str], str]:
    """Returns a function that anonymises a text. `names` maps whole words to their stand-ins."""
    longest_first = sorted(filter(None, names), key=len, reverse=True)
    words = re.compile(
        rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})(?![^\W_])"
    )
    folders = [re.compile(rf"(?<![\w./-]){re.escape(h)}(?![\w.-])") for h in homes if len(h) > 1]

    def anonymous(text: str) -> str:
        for folder in (*folders, _HOME):
            text = folder.sub("~", text)
        text = _SERIAL.sub(r"\1[serial]", _UUID.sub("[serial]", text))
        return words.sub(lambda match: names[match[0]], text)

    return anonymous
