"""A package index of the tests' own, on loopback, and tiny packages that stand in for real ones where only
names, versions and requirements matter."""

import base64
import contextlib
import hashlib
import io
import os
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name


def standin_wheel(folder, name, version, *requires, tag="py3-none-any", files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
    folder.mkdir(parents=True, exist_ok=True)
    contents = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        for path, text in contents.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(f"{path},,\n" for path in contents))
    return folder / f"{stem}-{tag}.whl"


def standin_torch(folder, version, *requires):
    return standin_wheel(folder, "torch", version, *requires, files={"torch/__init__.py": f"__version__ = {version!r}"})


def standin_built_against_torch(folder, name, *build_requires):
    """A source package whose build imports torch. Its module records the version that the build saw."""
    backend = f"""
import torch, zipfile
def build_wheel(folder, *more):
    with zipfile.ZipFile(folder + "/{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("{name}.py", torch.__version__)
        wheel.writestr("{name}-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n")
        wheel.writestr("{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        wheel.writestr("{name}-1.0.dist-info/RECORD", "")
    return "{name}-1.0-py3-none-any.whl"
"""
    system = f"build-system = {{requires = {list(build_requires)}, build-backend = 'backend', backend-path = ['.']}}"
    return standin_source(folder, name, "1.0", {"pyproject.toml": system, "backend.py": backend})


def disk_index(folder, *files):
    """Return the URL of a `file:` index of these files."""
    for file in files:
        page = folder / canonicalize_name(file.name.split("-")[0]) / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        with page.open("a") as links:
            print(f'<a href="{file.as_uri()}">{file.name}</a>', file=links)
    return folder.as_uri()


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
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) and name != "UV_CACHE_DIR":
            patch.delenv(name)
    patch.setenv("UV_NO_CONFIG", "1")
    patch.setenv("PIP_CONFIG_FILE", "/dev/null")
    patch.setenv("PIP_INDEX_URL", index.url)
    patch.setenv("OPBAKE_TORCH_MIRROR", index.url)
