"""This module reads a stack's `deb`, `rpm` and `archive` entries."""

import glob
import os
import re
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from perfgate.matrix.document import Document, Location
from perfgate.matrix.schema import StackSection
from perfgate.model.errors import InputError
from perfgate.model.package_file import PACKAGE_KINDS, PackageFile

_CHECKSUM = re.compile(r"(.+?)\s*#(sha\d*|md5)(?:sum)?\s*[=:]\s*(.*)", re.IGNORECASE | re.DOTALL)
# YAML reads what follows a space and a # as a comment, which would drop a checksum unseen.
_COMMENTED_OUT = r"""['"]?[ \t]+#(?i:sha256)="""
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*)://")


def package_files(
    document: Document, at: Location, section: StackSection, anchored: Callable[[str], str]
) -> tuple[PackageFile, ...]:
    """Returns the stack's files, each once. `anchored` makes a path relative to the matrix."""
    files: dict[str, PackageFile] = {}
    for kind in PACKAGE_KINDS:
        for index, entry in enumerate(getattr(section, kind)):
            place = document.place(*at, kind, index)
            try:
                if re.search(re.escape(entry) + _COMMENTED_OUT, document.text):
                    raise ValueError("the space before its # turns the checksum into a comment")
                location, sha256 = _split_checksum(entry.strip())
                locations = _locations(location, anchored)
                if sha256 and len(locations) > 1:
                    raise ValueError(f"it has one checksum for {len(locations)} files")
            except ValueError as error:
                remedy = (
                    "Write a path or an http(s) URL, and then #sha256=HEX if you want a checksum."
                )
                raise InputError(f"cannot use '{entry}': {error}", remedy, place) from None
            for one in locations:
                if sha256 or one not in files:
                    files[one] = PackageFile(kind, one, sha256)
    return tuple(files.values())


def _split_checksum(entry: str) -> tuple[str, str]:
    found = _CHECKSUM.fullmatch(entry)
    if not found:
        if _SCHEME.match(entry) and re.search(r"#[^/@]*$", entry):
            raise ValueError("what follows its # is no checksum")
        return entry, ""
    location, algorithm, digest = found.groups()
    if algorithm.lower() != "sha256" or not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
        raise ValueError("its checksum is not a SHA-256 of 64 hexadecimal digits")
    return location, digest.lower()


def _locations(location: str, anchored: Callable[[str], str]) -> list[str]:
    """Returns a URL as it is, and the paths that a path or a glob stands for."""
    scheme = _SCHEME.match(location)
    if scheme and scheme[1].lower() in ("http", "https"):
        if not re.fullmatch(r"\w+://[^/\s]+/.+", location):
            raise ValueError("it needs a host and a file")
        return [location]
    if scheme and scheme[1].lower() != "file":
        raise ValueError(f"perfgate cannot download by {scheme[1]}")
    if scheme:
        location = unquote(urlsplit(location).path)
    path = anchored(location)
    if os.path.lexists(path):
        return [path]
    # The matrix's own folder is no part of the glob. What matches nothing fails on install.
    pattern = os.path.expanduser(location)  # noqa: PTH111
    matches = glob.glob(pattern, root_dir=anchored("."))  # noqa: PTH207
    return sorted(map(anchored, matches)) or [path]
