"""An HTTP server on loopback that injects faults and delay, and counts requests and bytes.

    with WebServer(folder, delay_s=0.05) as server:
        dm.read(server.url + "/episode.mcap")                      # as a web server
        dm.read("s3://episodes/", io_config=server.io_config())    # as a bucket: each sub-folder is one
        server.requests, server.bytes_sent

As a bucket it serves the reads and listings of S3, Google Cloud Storage and Azure, and checks no signature. With
`upstream=`, it stands in front of another server, such as a real S3 one, instead.
"""

import http.client
import itertools
import os
import re
import socket
import struct
import sys
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

FAULTS = (429, 500, 503, "reset", "short", "stall")
"""A status; a connection reset before the answer; one closed, or fallen silent, halfway through the body."""


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    span: tuple | None = None
    """The start and end of the file's bytes that were asked for."""
    sent: int = 0
    fault: object = None


def one_in(count, faults=FAULTS):
    """A `fault` rule: every `count`th request fails, in each of the ways in turn."""
    outcomes = itertools.cycle([outcome for fault in faults for outcome in (fault, *[None] * (count - 1))])
    return lambda request: next(outcomes)


def first(*faults):
    """A `fault` rule: the next requests fail in these ways, and then none."""
    outcomes = iter(faults)
    return lambda request: next(outcomes, None)


class WebServer(ThreadingHTTPServer):
    """Its settings may be changed while it runs. `fault(request)` gives one of `FAULTS`, any status, or None."""

    request_queue_size = 1024

    def __init__(self, root=None, *, upstream=None, delay_s=0.0, fault=None, ranges=True, etags=True, page=1000):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root and Path(root)
        self.upstream, self.delay_s, self.fault = upstream, delay_s, fault
        self.ranges, self.etags, self.page = ranges, etags, page
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.most_at_once = 0
        self._at_once = 0
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def bytes_sent(self):
        return sum(request.sent for request in list(self.requests))

    def reset(self):
        self.requests = []
        self.most_at_once = 0

    def io_config(self, **s3):
        from daft.io import IOConfig, S3Config

        from tests.support.s3_server import KEY_ID, SECRET

        return IOConfig(s3=S3Config(**{"endpoint_url": self.url, "key_id": KEY_ID, "access_key": SECRET, **s3}))

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def answer(self, request):
        """The status, headers and body."""
        if "list-type" in request.query or request.query.get("comp") == "list":
            return self._listing(request)
        return self.answer_file(request, self.root / request.path.lstrip("/"))

    def answer_file(self, request, path):
        if ".." in path.parts or not path.is_file():
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            size, headers, code = status.st_size, {"Last-Modified": formatdate(status.st_mtime, usegmt=True)}, 200
            if self.etags:
                headers["ETag"] = f'"{_etag(status)}"'
            start, end = 0, size
            if self.ranges and (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))):
                if asked[1]:
                    start, end = int(asked[1]), min(size, int(asked[2] or size) + 1)
                else:
                    start = max(0, size - int(asked[2]))
                if start >= size:
                    return 416, {"Content-Range": f"bytes */{size}"}, b""
                code, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{size}"
            if request.method == "HEAD":
                return code, {**headers, "Content-Length": end - start}, b""
            request.span = (start, end)
            return code, headers, os.pread(stream.fileno(), end - start, start)

    def _listing(self, request):
        query, bucket = request.query, self.root / request.path.strip("/")
        prefix, azure = query.get("prefix", ""), "comp" in query
        after = query.get("continuation-token") or query.get("marker") or query.get("start-after") or ""
        keys = {path.relative_to(bucket).as_posix() for path in (bucket / prefix).rglob("*") if path.is_file()}
        if "delimiter" in query:
            keys = {prefix + "".join(key.removeprefix(prefix).partition("/")[:2]) for key in keys}
        keys = sorted(key for key in keys if key > after and key >= query.get("startFrom", ""))
        page = keys[: self.page]
        items = "".join((_azure_item if azure else _s3_item)(escape(key), (bucket / key).stat()) for key in page)
        tag = "NextMarker" if azure else "NextContinuationToken"
        more = f"<{tag}>{escape(page[-1])}</{tag}>" if len(keys) > len(page) else ""
        if azure:
            text = f"<EnumerationResults><Blobs>{items}</Blobs>{more}</EnumerationResults>"
        else:
            text = f"<ListBucketResult>{items}{more}</ListBucketResult>"
        return 200, {}, text.encode()


def _etag(status):
    return f"{status.st_mtime_ns:x}{status.st_ino:x}"


def _s3_item(key, status):
    if key.endswith("/"):
        return f"<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"
    return (
        f'<Contents><Key>{key}</Key><Size>{status.st_size}</Size><ETag>"{_etag(status)}"</ETag>'
        f"<LastModified>{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(status.st_mtime))}</LastModified></Contents>"
    )


def _azure_item(key, status):
    if key.endswith("/"):
        return f"<BlobPrefix><Name>{key}</Name></BlobPrefix>"
    return (
        f"<Blob><Name>{key}</Name><Properties><Last-Modified>{formatdate(status.st_mtime, usegmt=True)}</Last-Modified>"
        f"<Etag>{_etag(status)}</Etag><Content-Length>{status.st_size}</Content-Length>"
        "<Content-Type>application/octet-stream</Content-Type></Properties></Blob>"
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        request = Request(self.command, unquote(url.path), dict(parse_qsl(url.query, True)), self.headers)
        upload = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server._lock:
            server.requests.append(request)
            request.fault = server.fault and server.fault(request)
            server._at_once += 1
            server.most_at_once = max(server.most_at_once, server._at_once)
        if server.delay_s:  # For benchmarks: no test may depend on it.
            time.sleep(server.delay_s)
        with server._lock:
            server._at_once -= 1
        if isinstance(request.fault, int):
            # Like a real store's, the answer quotes what the client sent.
            quoted = escape(f"{self.path} {self.headers.get('Authorization')}")
            answer = request.fault, {}, f"<Error><Code>Injected</Code><Message>{quoted}</Message></Error>".encode()
        else:
            answer = self._forward(request, upload) if server.upstream else server.answer(request)
        self._send(request, *answer)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _forward(self, request, upload):
        with closing(http.client.HTTPConnection(urlsplit(self.server.upstream).netloc, timeout=60)) as connection:
            connection.request(self.command, self.path, upload or None, dict(self.headers))
            response = connection.getresponse()
            if sent := re.match(r"bytes (\d+)-(\d+)", response.headers.get("Content-Range", "")):
                request.span = (int(sent[1]), int(sent[2]) + 1)
            passed = {k: v for k, v in response.getheaders() if k.lower() not in ("transfer-encoding", "connection")}
            return response.status, passed, response.read()

    def _send(self, request, status, headers, body):
        broken = request.fault in ("reset", "short", "stall")
        self.close_connection |= broken
        if request.fault == "reset" or (broken and not body):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        body = b"" if request.method == "HEAD" else body[: len(body) // 2] if broken else body
        request.sent = len(body)
        self.wfile.write(body)
        if request.fault == "stall":
            self.connection.recv(1)  # Until the client gives up.
