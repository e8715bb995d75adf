"""A package file is what a stack is unpacked from, where no installer is used."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

PackageKind = Literal["deb", "rpm", "archive"]
PACKAGE_KINDS: tuple[PackageKind, ...] = ("deb", "rpm", "archive")


@dataclass(frozen=True)
class PackageFile:
    """A .deb, an .rpm or an archive that a stack is unpacked from."""

    kind: PackageKind
    location: str  # It is an absolute path, or a URL.
    sha256: str = ""

    @property
    def is_url(self) -> bool:
        return self.location.lower().startswith(("http://", "https://"))

    @property
    def file_name(self) -> str:
        path = self.location
        if self.is_url:
            # urlsplit refuses a URL whose login is hidden.
            path = unquote(path.split("/", 3)[-1].partition("?")[0])
        return path.rstrip("/").rpartition("/")[2] or "download"
