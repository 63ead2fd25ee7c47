"""Retries and resumption, against a loopback server that injects failures."""

import random
import socketserver
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from affybench.data import downloads
from affybench.data.downloads import DownloadError, download_file

CONTENT = random.Random(0).randbytes(500_000)
CHUNK_SIZE = 150_000


class Handler(BaseHTTPRequestHandler):
    """Each request consumes the next of ``server.faults``.

    A fault is a status; a status with a Retry-After value; "disconnect", which closes the
    connection within the body; or "short", a valid 206 that ends before the file does.
    """

    def do_GET(self):
        server = self.server
        server.paths.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            self.send_error(fault)
            return
        if isinstance(fault, tuple):
            self.send_response(fault[0])
            self.send_header("Retry-After", fault[1])
            self.end_headers()
            return
        tag = f'"{hash(server.content)}"'
        is_current = self.headers["If-Range"] == tag or server.ignores_if_range
        is_resumed = server.supports_ranges and self.headers["Range"] and is_current
        start = int(self.headers["Range"][6:-1]) if is_resumed else 0
        size = len(server.content)
        end = min(size, start + CHUNK_SIZE) if fault == "short" else size
        server.offsets.append(start)
        self.send_response(206 if is_resumed or fault == "short" else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", end - start)
        self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.end_headers()
        self.wfile.write(server.content[start : start + CHUNK_SIZE if fault else None])

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_mirror(server, monkeypatch, scheme="http"):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AFFYBENCH_MIRROR", f"{scheme}://127.0.0.1:{server.server_address[1]}")
    monkeypatch.setattr(downloads, "_RETRY_DELAYS_SECONDS", (0, 0))
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    vars(server).update(
        content=CONTENT,
        faults=[],
        paths=[],
        offsets=[],
        supports_ranges=True,
        ignores_if_range=False,
    )
    with serve_mirror(server, monkeypatch):
        yield server


def get_failure_causes(target):
    with pytest.raises(DownloadError) as excinfo:
        download_file([], target)
    assert not target.exists()
    return excinfo.value.diagnostic.details["causes"]


@pytest.mark.parametrize("faults", [[503, 429], [403], [(429, "not a time")]])
def test_transient_statuses_are_retried(server, tmp_path, faults):
    server.faults = list(faults)
    assert download_file([], tmp_path / "a.gz").read_bytes() == CONTENT


@pytest.mark.parametrize(("header", "seconds"), [("5", 5), ("86400", 120)])
def test_retry_after_is_obeyed_before_any_other_request(
    server, tmp_path, monkeypatch, header, seconds
):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    server.faults = [(429, header)] * 3
    assert download_file([], tmp_path / "a.gz", mirror_paths=["a", "b"]).read_bytes() == CONTENT
    assert (list(filter(None, delays)), server.paths) == ([seconds] * 3, ["/a"] * 4)


@pytest.mark.parametrize(
    ("fault", "request_count"), [(404, 1), (401, 1), (204, 1), (403, 3), (503, 3), ((429, "0"), 4)]
)
def test_retries_are_limited(server, tmp_path, fault, request_count):
    server.faults = [fault] * 20
    with pytest.raises(DownloadError) as excinfo:
        download_file([], tmp_path / "a.gz")
    assert (len(server.paths), excinfo.value.is_absent) == (request_count, fault == 404)


def test_disconnect_in_tls_handshake_is_retried(tmp_path, monkeypatch):
    client_hellos = []

    class ClosingHandler(socketserver.BaseRequestHandler):
        def handle(self):
            client_hellos.append(self.request.recv(1 << 16))

    server = socketserver.TCPServer(("127.0.0.1", 0), ClosingHandler)
    with serve_mirror(server, monkeypatch, "https"):
        assert get_failure_causes(tmp_path / "a.gz") == ("connection_failed",)
    assert len(client_hellos) == 3


def test_invalid_certificate_is_reported(tmp_path, monkeypatch, program):
    pem = tmp_path / "server.pem"
    options = [
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=localhost",
        "-days",
        "1",
    ]
    command = [program("openssl"), *options, "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with serve_mirror(server, monkeypatch, "https"):
        assert get_failure_causes(tmp_path / "a.gz") == ("invalid_certificate",)


@pytest.mark.parametrize("fault", ["disconnect", "short"])
@pytest.mark.parametrize("supports_ranges", [True, False])
def test_incomplete_response_resumes_or_restarts(server, tmp_path, fault, supports_ranges):
    server.faults, server.supports_ranges = [fault] * 3, supports_ranges
    assert download_file([], tmp_path / "a.gz").read_bytes() == CONTENT
    assert len(set(server.offsets)) == (4 if supports_ranges else 1)


def test_short_range_is_never_accepted_as_the_file(server, tmp_path):
    server.faults, server.supports_ranges = ["short"] * 20, False
    assert get_failure_causes(tmp_path / "a.gz") == ("invalid_range",)


@pytest.mark.parametrize("ignores_if_range", [False, True])
@pytest.mark.parametrize("new_content", [CONTENT, CONTENT[::-1]], ids=["same", "changed"])
def test_later_run_resumes_unless_the_file_changed(server, tmp_path, new_content, ignores_if_range):
    server.faults, server.ignores_if_range = ["disconnect", 401], ignores_if_range
    assert get_failure_causes(tmp_path / "a.gz") == ("http_error",)
    server.content = new_content
    assert download_file([], tmp_path / "a.gz").read_bytes() == new_content
    assert (server.offsets[-1] > 0) == (new_content == CONTENT)


@pytest.mark.parametrize("page", [b"<!DOCTYPE html><html>", b"\n<html lang=en>"])
def test_web_page_is_rejected(server, tmp_path, page):
    server.content = page
    assert get_failure_causes(tmp_path / "a.gz") == ("web_page_received",)


def test_failed_refresh_keeps_the_cached_file(server, tmp_path):
    target = download_file([], tmp_path / "a.gz")
    server.content, server.faults = b"new", [401]
    with pytest.raises(DownloadError):
        download_file([], target, refresh=True)
    assert target.read_bytes() == CONTENT
    assert download_file([], target, refresh=True).read_bytes() == b"new"


def test_concurrent_calls_download_once(server, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        files = list(pool.map(lambda _: download_file([], tmp_path / "a.gz"), range(3)))
    assert [file.read_bytes() for file in files] == [CONTENT] * 3
    assert server.offsets == [0]
