"""Finds the secrets in a text by the way in which they are written.

The patterns are compiled when they are first used, so that no worker's start pays for them.
"""

import re
from collections.abc import Iterator

from perfgate.scrubber.names import holds_secret
from perfgate.scrubber.shapes import Span, key_spans

BETWEEN_WORDS = "\0"  # It joins the words of a command, none of which can contain it.

# The gap after a flag: in a shell's line, in a command's words, or in a printed list of them.
_GAP = r"""(?:[ \t]+|\0|['"], ?['"])"""
_BARE = r"""(?:\\.|[^\s\0'"]|['"](?=\w))+"""
_VALUE = (
    r"(?<=\0)([^\0]+)"
    r"|(?:(?<=, ')|(?<=,'))((?:\\.|[^'\n])+)"
    r'|(?:(?<=, ")|(?<=,"))((?:\\.|[^"\n])+)'
    r"""|\\?'([^'\0\n]*?)\\?'(?!\w)|\\?"([^"\0\n]*?)\\?"(?!\w)"""
    rf"""|['"]?({_BARE})(?<![;,])"""
)
_REST_OF_WORD = r"([^\0]+)"
_CONNECTION_VALUE = r"""['"]?([^\s\0;'"]+)"""  # As in Server=db;Password=x;Port=1.
_QUERY_VALUE = r"""([^\s\0&#'"`<>]+)(?<![,.:;)])"""

_ASSIGNMENT = r"(?<![\w.-])([\w.-]+)=(?!=)"
_FLAG = rf"(?<![\w-])(--?[A-Za-z][\w.-]*){_GAP}(?![-\s])"
_JSON_KEY = r"""(['"])([\w.-]+)\\?\1: ?(?=\\?['"])"""
# A program may print its settings as YAML or TOML. Sentences look alike, so the name must be more
# than one common word, and the value must have both letters and digits.
_PRINTED_SETTING = (
    r"(?<![\w./-])(?!(?i:key|token|pass|auth|licen[sc]e)\b)([\w.-]+)(?:: +| += +)"
    r"""['"]?(?=[\w+/=-]{0,200}?\d)(?=[\d_+=-]{0,200}[A-Za-z])([^\s\0'",;]{8,})"""
)
_SHELL_FLAG = r"\0-[a-z]*c\0$"
_SIGNATURE = r"(?i)(?:.*[-_])?(?:sig|signature|hmac|jwt)|pwd"
# A sweep names its points as in attention/pass=backward or sort/key=int32.
_SWEEP_POINT = r"(?<=[/\[])(?i:key|pass|auth|token)=[A-Za-z][a-z_]{0,15}(?![\w-])"

_NO_IMAGE = r"@(?!sha\d+:)"  # A container image is pinned as in name:tag@sha256:...
# In each of these, the group that matches is the secret.
_FORMS = (
    # A URL's user and password. The password may hold an @, or else a slash.
    rf'://(?:([^\s\0/"]+){_NO_IMAGE}|([\w.%+-]*:(?!\d+/)[^\s\0"@]{{1,200}}){_NO_IMAGE})',
    # If it holds both, only a whole host name shows where it ends.
    r'://([\w.%+-]*:(?!\d+/)[^\s\0",]{1,200})@(?:[\w-]+\.)+(?:[a-z]{2,}|\d+(?=[:/]))\b',
    # The same without a scheme, as for a proxy or a database.
    rf"""(?<![^\s\0='"])[\w.-]+:([^\s\0/"]{{1,200}}){_NO_IMAGE}[\w(]""",
    # The token of a conda channel, and those of chat webhooks.
    r"://[^\s\0]{1,200}?/(?:t|services/T\w+/B\w+|api/webhooks/\d+)/([\w-]{8,})",
    rf"(?i)\bBearer[ \0]+(?!tokens?\b|\$)({_BARE})",
    r"(?i)(?<![\w/.-])(?:(?:proxy-)?authorization|(?:private|job|deploy)-token|api[-_]?key"
    r"|password|x-[\w-]{0,40}(?:token|key|secret|auth|api)): *+"
    rf"(?:(?:basic|bearer|token|apikey|negotiate) +)?+(?!\$|(?-i:[a-z]+ [a-z]))({_BARE})",
    r"""(?i)\bcookie: *([\w.-]+=[^\n\0'"]+)""",
    # As curl takes a user and a password. Docker takes two numbers in the same way.
    rf"""(?<![\w-])(?:-[uU]|--(?:proxy-)?user)(?:{_GAP}|=)?['"]?[\w.@-]+:"""
    rf"(?!\d{{1,5}}\b|\$|//)({_BARE})",
    # For these programs alone, -p or -a is the password.
    rf"\b(?:sshpass|(?:docker|podman){_GAP}login)\b[^\n]{{0,200}}?(?<![\w-])-p{_GAP}?({_BARE})",
    rf"\bmysql\w*\b[^\n]{{0,200}}?(?<![\w-])-p({_BARE})",
    rf"\bredis-\w+\b[^\n]{{0,200}}?(?<![\w-])-a{_GAP}({_BARE})",
    r"PRIVATE KEY-----\s*+([\w+/=\s\\]*[\w+/=])",
)
# Most texts are names, numbers and sentences, which have none of this.
_WORTH_SEARCHING = re.compile(r"[=@]|://|(?<!\w)-|(?i:bearer|token|key|secret|auth|pass|cred)")


def secret_spans(text: str) -> list[Span]:
    """Returns where the secrets stand. The spans are in no order, and may overlap."""
    spans = list(key_spans(text))
    if not _WORTH_SEARCHING.search(text):
        return spans
    spans += [_span(found) for form in _FORMS for found in re.finditer(form, text)]
    printed = re.finditer(_PRINTED_SETTING, text)
    spans += [found.span(2) for found in printed if holds_secret(found[1], found[2])]
    return [*spans, *_assigned(text), *_after_names(text)]


def _span(found: re.Match[str]) -> Span:
    return found.span(found.lastindex or 0)


def _assigned(text: str) -> Iterator[Span]:
    """Yields the secret values in NAME=VALUE, be it a variable, a flag or a parameter of a URL."""
    end = 0
    for found in re.finditer(_ASSIGNMENT, text):
        name, start = found[1], found.start()
        before = text[max(start - 1, 0) : start]
        is_signature = before in ("?", "&", ";") and bool(re.fullmatch(_SIGNATURE, name))
        if start < end or not (is_signature or holds_secret(name, "any value")):
            continue
        if re.compile(_SWEEP_POINT).match(text, start):
            continue
        form = _VALUE
        if before in ("?", "&"):
            form = _QUERY_VALUE
        elif before == ";":
            form = _CONNECTION_VALUE
        elif before == BETWEEN_WORDS and not re.search(
            _SHELL_FLAG, text[max(start - 8, 0) : start]
        ):
            form = _REST_OF_WORD
        value = re.compile(form).match(text, found.end())
        if value and (is_signature or holds_secret(name, value[value.lastindex or 0])):
            end = value.end()
            yield _span(value)


def _after_names(text: str) -> Iterator[Span]:
    """Yields the secrets that are the word after a flag, or the value of a key in JSON."""
    for form in (_FLAG, _JSON_KEY):
        for found in re.finditer(form, text):
            name = found[found.lastindex or 0]
            may_be_secret = holds_secret(name, "any value")
            value = re.compile(_VALUE).match(text, found.end()) if may_be_secret else None
            if value and holds_secret(name, value[value.lastindex or 0]):
                yield _span(value)
