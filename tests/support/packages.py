"""Writes .deb, .rpm, tar and zip files, and serves a folder of them.

A package's members are a dict. A value is a file's content, or a `Link`, `HardLink` or `Device`.
"""

import base64
import bz2
import gzip
import io
import lzma
import stat
import sys
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import rpmfile

from tests.support.folders import FIXTURES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {
    "": bytes,
    ".gz": partial(gzip.compress, mtime=0),
    ".bz2": bz2.compress,
    ".xz": partial(lzma.compress, preset=0),
    ".zst": zstd.compress,
}


@dataclass
class Link:
    target: str


@dataclass
class HardLink:
    target: str


class Device:
    pass


def tar_of(members, compression=".gz"):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, value in members.items():
            info, content = tarfile.TarInfo(name), None
            if isinstance(value, Link | HardLink):
                info.type = tarfile.SYMTYPE if isinstance(value, Link) else tarfile.LNKTYPE
                info.linkname = value.target
            elif isinstance(value, Device):
                info.type = tarfile.CHRTYPE
            else:
                info.size, content = len(value), io.BytesIO(value)
                info.mode = 0o6777 if value.startswith(b"#!") else 0o400
            tar.addfile(info, content)
    return COMPRESSORS[compression](packed.getvalue())


def _mode_and_content(value):
    if isinstance(value, Link):
        return stat.S_IFLNK | 0o777, value.target.encode()
    if isinstance(value, Device):
        return stat.S_IFCHR | 0o666, b""
    return stat.S_IFREG | (0o6777 if value.startswith(b"#!") else 0o400), value


def zip_of(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, value in members.items():
            mode, content = _mode_and_content(value)
            info = zipfile.ZipInfo(name)
            info.external_attr = mode << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def deb_of(members, name="toy", version="1.2-3", compression=".xz"):
    control = {
        "./control": f"Package: {name}\nVersion: {version}\nArchitecture: all\n".encode(),
        "./postinst": b"#!/bin/sh\ntouch script-ran\n",
    }
    parts = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": tar_of(control),
        f"data.tar{compression}": tar_of(members, compression),
    }
    packed = b"!<arch>\n"
    for part, content in parts.items():
        packed += f"{part:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(content):<10}`\n".encode()
        packed += content + b"\n" * (len(content) % 2)
    return packed


def rpm_of(members, compression=".gz"):
    """Puts other members behind the header of a real package."""
    real = FIXTURES / "rpm/toy-gz.rpm"
    with rpmfile.open(real) as rpm:
        header = real.read_bytes()[: rpm.data_offset]
    cpio = b""
    for inode, (name, value) in enumerate((members | {"TRAILER!!!": b""}).items()):
        mode, content = _mode_and_content(value)
        numbers = [inode, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
        cpio += f"070701{''.join(f'{number:08x}' for number in numbers)}{name}\0".encode()
        cpio += bytes(-len(cpio) % 4) + content
        cpio += bytes(-len(cpio) % 4)
    return header + COMPRESSORS[compression](cpio)


@contextmanager
def package_server(folder, login=None):
    """Yields the server's host and port, and the list of paths that it was asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            wanted = login and f"Basic {base64.b64encode(login.encode()).decode()}"
            if login and self.headers["Authorization"] != wanted:
                self.send_error(401)
            elif self.path.startswith("/cut-off"):
                self.send_response(200)
                self.send_header("Content-Length", "1000")
                self.end_headers()
                self.wfile.write(b"!<arch>\n")
            else:
                super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
