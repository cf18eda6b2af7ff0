import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import pytest

from tests.support.certificates import issue_certificates, loopback_server

# Stands in for Python 3.13, whose default context is strict.
LIST_VERSIONS = """
import os, ssl
from opbake.guest.indexes.choosing import Indexes
usual = ssl.create_default_context
def strict(*arguments, **options):
    context = usual(*arguments, **options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context
ssl.create_default_context = strict
print([file.version for file in Indexes(os.environ).files("demo")])
"""


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers.get("Authorization") else 401)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b'<a href="demo-1.0.tar.gz">demo-1.0.tar.gz</a>')


@pytest.mark.parametrize("is_trusted", [True, False])
def test_an_index_behind_a_company_ca_is_read_only_with_that_ca(tmp_path, is_trusted):
    (other := tmp_path / "other").mkdir()
    for folder in (tmp_path, other):
        issue_certificates(folder)
    with loopback_server(tmp_path, Index) as server:
        env = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "PIP_INDEX_URL": f"https://user:password@{server.host}/simple",
            "SSL_CERT_FILE": str((tmp_path if is_trusted else other) / "ca.crt"),
        }
        ran = subprocess.run([sys.executable, "-c", LIST_VERSIONS], env=env, capture_output=True, text=True)
    assert ("['1.0']" in ran.stdout) == is_trusted, ran.stderr
