"""A stand-in for the gateway in front of a hosted registry. It passes requests on, and can spoil the answers."""

import contextlib
import json
from http.server import BaseHTTPRequestHandler
from urllib.error import HTTPError
from urllib.request import Request

from tests.support.certificates import loopback_server


def refusal(status, message):
    return status, {}, json.dumps({"errors": [{"code": "UNKNOWN", "message": message}]}).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # Before the login, the registry's challenge passes untouched.
        if "Authorization" in self.headers:
            request = f"{self.command} {self.path.rpartition('/')[2]}"
            self.server.requests.append(request)
            status, headers, content = self.server.answer(request, lambda: self._forward(body))
        else:
            status, headers, content = self._forward(body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_GET

    def _forward(self, body):
        registry = self.server.registry
        request = Request(f"https://{registry.host}{self.path}", body or None, dict(self.headers), method=self.command)
        try:
            answer = registry.opener.open(request)
        except HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.headers, answer.read()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def gateway_to(registry, **options):
    """Set its `answer` to a function of a request, such as `PUT cuda`, and a call that passes the request on."""
    with loopback_server(registry.folder, _Handler, **options) as gateway:
        gateway.registry, gateway.requests, gateway.answer = registry, [], lambda request, forward: forward()
        gateway.authority = registry.trust(gateway.host)
        yield gateway
