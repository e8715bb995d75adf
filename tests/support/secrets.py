"""Made-up secrets, a local server that asks for them, and a search for them in every output."""

import gzip
import html
import random
import string
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The ways in which people write a secret into a text. {host} is the local server.
FORMS = [
    "http://me:p@{secret}@{host}/private/a.whl",
    "http://{host}/a.whl?sv=2022-11-02&sig={secret}",
    "http://{host}/a.whl?X-Amz-Expires=60&X-Amz-Signature={secret}",
    "http://{host}/t/{secret}/channel",
    "made-up-program --password {secret}",
    "--token={secret}",
    "Authorization: Bearer {secret}",
    "API_KEY={secret}",
]


class Secrets:
    """Hands out a new secret for each place, and tells which of them got out."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.places = {}

    def __call__(self, place):
        secret = "s3" + "".join(self.random.choices(string.ascii_letters + string.digits, k=18))
        self.places[secret] = place
        return secret

    def leaks(self, outputs):
        """Half a secret counts too, and so does one that is escaped, wrapped or in another case."""
        found = set()
        for name, text in outputs.items():
            plain = "".join(html.unescape(text).replace("\\", "").lower().split())
            for secret, place in self.places.items():
                if secret[:10].lower() in plain or secret[10:].lower() in plain:
                    found.add(f"{place} in {name}")
        return sorted(found)


def texts_under(folder, *names):
    """The path and the unpacked content of each file in these subfolders."""
    texts = {}
    for path in (path for name in names for path in (folder / name).rglob("*") if path.is_file()):
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        elif path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
        name = str(path.relative_to(folder))
        texts[name] = f"{name}\n{content.decode(errors='replace')}"
    return texts


@contextmanager
def file_server(files, refusal=403):
    """Serves each content under its exact path and query. Anything else is refused, and echoed."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path, self.path.encode())
            self.send_response(200 if self.path in files else refusal)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
