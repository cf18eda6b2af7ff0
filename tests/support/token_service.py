"""A stand-in for a hosted registry's token service. The real registry checks the tokens that it signs."""

import base64
import contextlib
import json
import subprocess
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from tests.support.certificates import loopback_server

USER, PASSWORD, IDENTITY_TOKEN = "releaser", "correct horse", "a-refresh-token"
LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


class Tokens:
    """One account may push, and anyone may pull. As on Quay, a repository exists once someone has asked to push."""

    def __init__(self, folder, realm):
        self._folder, self.repositories = folder, set()
        self.registry_settings = {"realm": realm, "service": "tests", "issuer": "tests"}
        self.registry_settings["rootcertbundle"] = str(folder / "ca.crt")

    def grant(self, scopes, is_logged_in):
        access = {}
        for _, name, actions in (scope.split(":") for scope in " ".join(scopes).split()):
            if is_logged_in and "push" in actions:
                self.repositories.add(name)
            if name in self.repositories:
                access.setdefault(name, []).extend(actions.split(",") if is_logged_in else ["pull"])
        return self.sign(access)

    def sign(self, access):
        certificate = "".join((self._folder / "ca.crt").read_text().splitlines()[1:-1])
        rights = [{"type": "repository", "name": name, "actions": actions} for name, actions in access.items()]
        claims = {"iss": "tests", "aud": "tests", "exp": int(time.time()) + 600, "access": rights}
        signed = ".".join(
            _encode(json.dumps(each).encode()) for each in ({"alg": "RS256", "x5c": [certificate]}, claims)
        )
        sign = ["openssl", "sha256", "-sign", self._folder / "ca.key"]
        return f"{signed}.{_encode(subprocess.check_output(sign, input=signed.encode()))}"


def _encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = self.headers.get("Authorization")
        self._answer(parse_qs(urlsplit(self.path).query), login and login == f"Basic {LOGIN}")

    def do_POST(self):
        # Podman sends its form as one chunk.
        length = int(self.headers["Content-Length"] or 0) or int(self.rfile.readline(), 16)
        form = parse_qs(self.rfile.read(length).decode())
        self._answer(form, form.get("refresh_token") == [IDENTITY_TOKEN] or form.get("password") == [PASSWORD])

    def _answer(self, fields, is_logged_in):
        """`is_logged_in` is None for a request that has no login."""
        token = self.server.tokens.grant(fields.get("scope", ()), is_logged_in)
        body = {"details": "the password has expired"} if is_logged_in is False else {"access_token": token}
        self.send_response(401 if is_logged_in is False else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def token_service(folder, tls):
    with loopback_server(folder, _Handler, tls=tls) as server:
        server.tokens = Tokens(folder, f"{'https' if tls else 'http'}://{server.host}/token")
        yield server.tokens
