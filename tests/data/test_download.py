import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from knowtrace.core.errors import KnowtraceError
from knowtrace.data.download import download_source
from knowtrace.data.sources import Source, SourceFile

DATA = b"user_id,correct\n" + b"1,1\n" * 1000
RESPONSES = {
    "valid": (200, DATA, len(DATA)),
    "missing": (404, b"", 0),
    "interrupted": (200, DATA[:100], len(DATA)),
    "short": (200, DATA[:100], 100),
    "page": (200, b"<!DOCTYPE html><p>Virus scan warning", 36),
    "other": (200, DATA[::-1], len(DATA)),
}


@pytest.fixture
def server(monkeypatch):
    """A loopback server that sends the responses in its `script` in turn, and then repeats the last."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = RESPONSES[
                http_server.script[min(http_server.request_count, len(http_server.script) - 1)]
            ]
            http_server.request_count += 1
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.request_count, http_server.url = 0, f"http://127.0.0.1:{http_server.server_port}/log.csv"
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def make_source(url=None):
    file = SourceFile(name="log.csv", size=len(DATA), sha256=hashlib.sha256(DATA).hexdigest(), url=url)
    return Source(reader="", files=[file], min_answers=1, terms="For research.", page="the page", sign_up=True)


def list_file_names(directory):
    return sorted(path.name for path in directory.rglob("*") if path.is_file())


def test_retries_then_verifies_and_shows_terms_and_progress(server, tmp_path, capsys):
    server.script = ["interrupted", "page", "valid"]
    for _ in range(2):
        download_source("logs", make_source(server.url), tmp_path / "raw")
    assert (tmp_path / "raw/log.csv").read_bytes() == DATA
    assert server.request_count == 3
    output = capsys.readouterr()
    assert "For research." in output.out
    assert "100%" in output.err


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ("missing", "404"),
        ("interrupted", "IncompleteRead"),
        ("short", "truncated"),
        ("page", "HTML page"),
        ("other", "SHA-256"),
    ],
)
def test_a_failure_says_what_to_get_and_where_to_put_it(server, tmp_path, response, cause):
    server.script = [response]
    with pytest.raises(KnowtraceError, match=cause) as error:
        download_source("logs", make_source(server.url), tmp_path / "raw")
    assert f"Get log.csv from {server.url}, save it as {tmp_path / 'raw/log.csv'}" in str(error.value)
    assert list_file_names(tmp_path) == ["TERMS.txt"]


def test_a_sign_up_is_explained_and_the_file_is_then_accepted(tmp_path):
    with pytest.raises(KnowtraceError, match=r"Get log.csv from the page \(it needs a sign-up\), save it as"):
        download_source("logs", make_source(), tmp_path / "raw")
    (tmp_path / "raw/log.csv").write_bytes(DATA)
    download_source("logs", make_source(), tmp_path / "raw")
    assert list_file_names(tmp_path) == ["TERMS.txt", "log.csv"]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "is empty"), (DATA[:9], "is truncated"), (DATA * 2, "is not the expected")]
)
def test_an_invalid_existing_file_is_rejected_and_not_replaced(server, tmp_path, content, cause):
    (tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(KnowtraceError, match=f"log.csv {cause}"):
        download_source("logs", make_source(server.url), tmp_path)
    assert ((tmp_path / "log.csv").read_bytes(), server.request_count) == (content, 0)


def test_a_mirror_replaces_the_network_under_the_same_hashes(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWTRACE_MIRROR", str(tmp_path / "mirror"))
    with pytest.raises(KnowtraceError, match="KNOWTRACE_MIRROR is set"):
        download_source("logs", make_source(server.url), tmp_path / "raw")
    (tmp_path / "mirror/logs").mkdir(parents=True)
    (tmp_path / "mirror/logs/log.csv").write_bytes(DATA[::-1])
    with pytest.raises(KnowtraceError, match="SHA-256"):
        download_source("logs", make_source(server.url), tmp_path / "raw")
    (tmp_path / "mirror/logs/log.csv").write_bytes(DATA)
    download_source("logs", make_source(server.url), tmp_path / "raw")
    assert ((tmp_path / "raw/log.csv").read_bytes(), server.request_count) == (DATA, 0)
