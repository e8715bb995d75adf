"""Tells from the name of a variable, a flag or a parameter whether its value is a secret."""

import re
from functools import lru_cache

_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
# These words mean a secret wherever they stand, also at the end of a longer one, as in PGPASSWORD.
_CERTAIN = (
    r"(?:pass_?(?:word|wd|phrase|code)|sshpass|secret|credential|creds|authorization|cookie|webhook"
    r"|(?:api|access|auth|private|licen[sc]e)_?(?:key|token))s?(?![a-z])"
)
# These have other meanings too: a model's token, a sort key, a compiler's pass.
_LIKELY = r"(?:token|(?<![a-z])key)(?![a-z])|(?<![a-z])(?:pass|auth|licen[sc]e)$"
_ABBREVIATED = r"_(?:pwd|pw|pat|sas)$"
# After such a word, these say that the value is only about a secret, as in TOKEN_FILE.
_ABOUT = frozenset([
    "file", "path", "dir", "stdin", "env", "name", "type", "dtype", "mode", "format", "helper",
    "size", "length", "len", "bits", "count", "limit", "budget", "ids", "cache", "t",
])  # fmt: skip
# Before a word with other meanings, these say that one of those is meant.
_OTHER_MEANING = frozenset([
    "per", "first", "next", "last", "max", "min", "num", "eos", "bos", "pad", "stop", "unk", "mask",
    "sort", "by", "cache", "partition", "public", "render", "llvm", "opt", "compiler", "shader",
    "single", "multi", "enable", "disable", "skip", "print", "dump",
])  # fmt: skip
_SWITCH = r"(?i)[01]?|true|false|yes|no|on|off|none|null|auto"
_SETTING = (
    r"(?i)-?\d{1,5}(?:\.\d+)?(?:[kmg]i?b?|[mun]?s|%)?|forward|backward|fwd|bwd"
    r"|(?:[iuf]|fp|bf|aes|rsa)\d{1,4}|(?:u?int|b?float|double|half|string)\d{0,3}(?:_t)?"
)
PLAIN_WORD = r"[a-z]{1,12}"
# A shell, a sweep or a glob fills these in later.
_PLACEHOLDER = r"\$[A-Z_][A-Z\d_]*|\$?\{\w+\}|\$\(.*|\*(?:/.*)?"


def holds_secret(name: str, value: str) -> bool:
    harmless = _harmless_values(name)
    return harmless is not None and not any(re.fullmatch(form, value) for form in harmless)


@lru_cache(maxsize=4096)
def _harmless_values(name: str) -> tuple[str, ...] | None:
    """Returns the patterns of a name's harmless values, or None if it means no secret.

    The less surely a name means a secret, the more there are.
    """
    words = [word.lower() for word in re.findall(_WORD, name.removeprefix("-D"))]
    if not words or words[0] == "no":
        return None
    joined = "_".join(words)
    if found := re.search(_CERTAIN, joined):
        is_about = found.end() < len(joined) and words[-1] in _ABOUT
        return None if is_about else (_SWITCH, _PLACEHOLDER)
    found = re.search(_LIKELY, joined) or re.search(_ABBREVIATED, joined)
    if not found:
        is_flag = name in ("--pwd", "--pw")  # The variable PWD is a folder.
        return (_SWITCH, _PLACEHOLDER) if is_flag else None
    before, after = joined[: found.start()].split("_"), joined[found.end() :].split("_")[1:]
    if _OTHER_MEANING.intersection(before) or _ABOUT.intersection(after):
        return None
    harmless = (_SWITCH, _PLACEHOLDER, _SETTING)
    return (*harmless, PLAIN_WORD) if after else harmless
