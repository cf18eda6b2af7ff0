"""Certificates of the tests' own."""

import random
import ssl
import subprocess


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
