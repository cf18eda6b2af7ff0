"""A package index of the tests' own, on loopback, and tiny packages that stand in for real ones where only
names, versions and requirements matter."""

import base64
import contextlib
import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name


def standin_wheel(folder, name, version, *requires):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(["Metadata-Version: 2.1", *fields, ""]))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return folder / f"{stem}-py3-none-any.whl"


def standin_deepspeed(folder, version, *requires):
    files = {"version.txt": version, "requirements/requirements.txt": "\n".join(["torch>=2", "numpy", *requires])}
    return standin_source(folder, "deepspeed", version, files)


def standin_source(folder, name, version, files):
    with tarfile.open(folder / f"{name}-{version}.tar.gz", "w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return folder / f"{name}-{version}.tar.gz"


class _Handler(BaseHTTPRequestHandler):
    """`/NAME/` lists a project of the folder, and `/CHANNEL/NAME/` one of a subfolder."""

    def do_GET(self):
        if self.headers.get("Authorization") != self.server.authorization and self.server.authorization:
            return self.send_error(401)
        path = self.server.folder / unquote(self.path).strip("/")
        self.server.asked.append(path.name)
        if path.is_file():
            content = path.read_bytes()
            return self._reply(content, "application/octet-stream", cut=path.name in self.server.cut_off)
        files = [each for each in path.parent.glob("*-*.*") if canonicalize_name(each.name.split("-")[0]) == path.name]
        if not files:
            return self.send_error(404)
        hashes = {each: f"#sha256={hashlib.sha256(each.read_bytes()).hexdigest()}" for each in files}
        hashes = hashes if self.server.gives_hashes else {}
        links = (f'<a href="../{quote(each.name)}{hashes.get(each, "")}">{each.name}</a>' for each in files)
        return self._reply("\n".join(links).encode(), "text/html")

    do_HEAD = do_GET

    def _reply(self, body, kind, cut=False):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def package_index(folder, token=""):
    """The server's `url` holds the token. A file named in its `cut_off` stops half-way."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.cut_off, server.asked, server.gives_hashes = folder, set(), [], True
        server.authorization = token and "Basic " + base64.b64encode(f"builder:{token}".encode()).decode()
        server.url = f"http://{token and f'builder:{token}@'}127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def use_only(index, patch):
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"):
        patch.delenv(name, raising=False)
    patch.setenv("PIP_CONFIG_FILE", "/dev/null")
    patch.setenv("PIP_INDEX_URL", index.url)
    patch.setenv("OPBAKE_TORCH_MIRROR", index.url)
