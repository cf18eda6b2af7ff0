"""A real build whose download fails, from an index that has a token in its path."""

import functools
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

from tests.support.builds import CPU, build

TOKEN = "sesame"


def test_the_token_is_in_none_of_the_evidence(builder, tmp_path, tmp_path_factory, monkeypatch):
    served = tmp_path_factory.mktemp("index")
    listing = served / TOKEN / "simple/deepspeed/index.html"
    listing.parent.mkdir(parents=True)
    listing.write_text('<a href="../../files/deepspeed-0.20.99.tar.gz">deepspeed-0.20.99.tar.gz</a>')
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=served)) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://127.0.0.1:{index.server_port}/{TOKEN}/simple")
        try:
            report = build(builder, tmp_path, "token", CPU | {"deepspeed": "0.20.99"}, status=1)
        finally:
            index.shutdown()
    assert "/***/files/deepspeed-0.20.99.tar.gz" in report["error"]["message"]
    evidence = {path.name: path.read_text() for path in tmp_path.glob("dist/**/*") if path.is_file()}
    assert {"build.log", "report.json", "junit.xml", "summary.md"} <= evidence.keys()
    assert [name for name, text in evidence.items() if TOKEN in text] == []
