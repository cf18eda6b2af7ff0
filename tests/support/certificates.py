"""Certificates of the tests' own, and servers that use them."""

import contextlib
import random
import ssl
import subprocess
import threading
from http.server import ThreadingHTTPServer


def standin_bundle(count):
    """Random bytes in the form of certificates, each 1.4 kB."""
    return "".join(ssl.DER_cert_to_PEM_cert(random.Random(number).randbytes(1000)) for number in range(count))


def issue_certificates(folder):
    """Writes ca.crt, and server.crt with server.key. Like many a company's, this CA states no key usage."""
    new = "req -x509 -newkey rsa:2048 -nodes"
    for arguments in (
        f"{new} -subj /CN=authority -keyout ca.key -out ca.crt",
        f"{new} -subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)


@contextlib.contextmanager
def loopback_server(folder, handler, *, tls=True, wants_certificate=False):
    """Its TLS uses the certificate that `issue_certificates` wrote."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.crt", folder / "server.key")
    context.load_verify_locations(folder / "ca.crt")
    context.verify_mode = ssl.CERT_REQUIRED if wants_certificate else ssl.CERT_NONE
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
