"""Byte ranges over HTTP, from servers that may redirect or ignore `Range`."""

from __future__ import annotations

import http.client
import logging
import re
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from daft_mcap.errors import Warner
from daft_mcap.storage.faults import Fault, persist
from daft_mcap.storage.options import Patience
from daft_mcap.storage.prefetch import CONNECTIONS
from daft_mcap.storage.process import per_process
from daft_mcap.storage.remote import Stamp

_REDIRECTS = 10
_REMEMBERED_REDIRECTS = 4096
_COPIES = 64
_COPIES_BYTES = 4 << 30
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")

_requesting = ContextVar("requesting", default=False)
for _logger in ("urllib3.connectionpool", "urllib3.connection"):
    # urllib3 logs each URL with its signature. Other people's requests are logged as before.
    logging.getLogger(_logger).addFilter(lambda _: not _requesting.get())


@dataclass(frozen=True)
class Resource:
    """One file on the web. `path` is `url` without its secrets. `headers` go only to the URL's own origin."""

    path: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    patience: Patience


class _NoSuffixRanges(Exception):
    """The server takes ranges, but not "the last n bytes": Azure, for one."""


class _Copy:
    """A whole file on disk, from a server that sends nothing less."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.file: IO[bytes] | None = None
        self.size = 0

    def __del__(self) -> None:
        if self.file is not None:
            self.file.close()

    def fill(self, response: urllib3.BaseHTTPResponse) -> None:
        self.file = self.file or tempfile.TemporaryFile()  # noqa: SIM115
        self.file.seek(0)
        self.file.writelines(response.stream(1 << 20, decode_content=False))
        self.size = self.file.tell()

    def read(self, span: slice) -> bytes:
        start, end, _ = span.indices(self.size)
        if self.file is None or start >= end:
            return b""
        self.file.seek(start)
        return self.file.read(end - start)


class _Client:
    """A process's connections, and what it has learnt about files."""

    def __init__(self) -> None:
        self.redirects: OrderedDict[tuple[str, Stamp], tuple[str, str | None]] = OrderedDict()
        self.copies: OrderedDict[tuple[str, str], _Copy] = OrderedDict()
        self.lock = threading.Lock()
        self.warner = Warner()
        self.pool = lru_cache(maxsize=256)(_pool)


def _pool(scheme: str, host: str) -> urllib3.PoolManager:
    size = 4 * CONNECTIONS
    proxy = getproxies().get(scheme)
    if not proxy or proxy_bypass(host):
        return urllib3.PoolManager(maxsize=size)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=size)


_client = per_process(_Client)


@contextmanager
def request(
    method: str, url: str, headers: Mapping[str, str], patience: Patience
) -> Iterator[urllib3.BaseHTTPResponse]:
    """One exchange, with its body unread. Whatever breaks it, also while the body is read, is a `Fault`."""
    token = _requesting.set(True)
    response = None
    try:
        response = (
            _client()
            .pool(*urlsplit(url)[:2])
            .urlopen(
                method,
                url,
                headers={"Accept-Encoding": "identity", "User-Agent": "daft-mcap", **headers},
                timeout=urllib3.Timeout(connect=patience.connect_timeout_s, read=patience.read_timeout_s),
                retries=False,
                redirect=False,
                preload_content=False,
            )
        )
        yield response
    except (urllib3.exceptions.HTTPError, http.client.HTTPException, ValueError) as error:
        raise _fault(error) from None
    finally:
        if response is not None:
            response.close()  # A body that was read to its end has already given its connection back.
            response.release_conn()
        _requesting.reset(token)


def _fault(error: Exception) -> Fault:
    kinds = urllib3.exceptions
    if isinstance(error, kinds.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Fault("the server's certificate is not trusted; SSL_CERT_FILE names other authorities", final=True)
    if isinstance(error, ValueError | http.client.InvalidURL) and not isinstance(error, http.client.IncompleteRead):
        return Fault("a URL or header is malformed", final=True)
    for kind, cause in (
        (kinds.NameResolutionError, "the host name is unknown"),
        (kinds.NewConnectionError, "no connection could be made"),
        (kinds.ProxyError, "the proxy could not be reached"),
        (kinds.TimeoutError, "the server fell silent"),
    ):
        if isinstance(error, kind):
            return Fault(cause)
    return Fault("the connection broke")


def fetch(resource: Resource, span: slice, known: Stamp | None) -> tuple[bytes, Stamp]:
    """As `Store.fetch`."""
    if known is not None and (copy := _client().copies.get((resource.url, known.tag))) is not None:
        with copy.lock:
            if copy.size == known.size:
                return copy.read(span), known
    with suppress(_NoSuffixRanges):
        return persist(resource.path, resource.patience, lambda: _fetch_once(resource, span, known))
    size = (stamp := fetch(resource, slice(0, 1), known)[1]).size
    return fetch(resource, slice(max(0, size + span.start), size), stamp) if size else (b"", stamp)


def _fetch_once(resource: Resource, span: slice, known: Stamp | None) -> tuple[bytes, Stamp]:
    client = _client()
    if known is not None and (shortcut := client.redirects.get((resource.url, known))) is not None:
        try:
            return _follow(resource, span, *shortcut)
        except Fault as fault:
            if fault.passing:
                raise
            client.redirects.pop((resource.url, known), None)  # The target's signature has expired.
    return _follow(resource, span, resource.url, None)


def _follow(resource: Resource, span: slice, url: str, tag: str | None) -> tuple[bytes, Stamp]:
    for _ in range(_REDIRECTS):
        headers = dict(resource.headers) if urlsplit(url)[:2] == urlsplit(resource.url)[:2] else {}
        if span.start is not None:
            headers["Range"] = f"bytes={span.start}" if span.stop is None else f"bytes={span.start}-{span.stop - 1}"
        with request("GET", url, headers, resource.patience) as response:
            # The Hub names a file's version in its redirect; the CDN behind it has ETags of its own.
            tag = tag or response.headers.get("X-Linked-ETag")
            if target := response.get_redirect_location():
                response.drain_conn()
                url = urljoin(url, target)
                continue
            data, stamp = _receive(resource, span, response, tag)
        if url != resource.url:
            client = _client()
            with client.lock:
                client.redirects[resource.url, stamp] = (url, tag)
                if len(client.redirects) > _REMEMBERED_REDIRECTS:
                    client.redirects.popitem(last=False)
        return data, stamp
    raise Fault(f"more than {_REDIRECTS} redirects", final=True)


def _receive(
    resource: Resource, span: slice, response: urllib3.BaseHTTPResponse, tag: str | None
) -> tuple[bytes, Stamp]:
    headers = response.headers
    tag = Stamp.of(0, tag or headers.get("ETag") or headers.get("Last-Modified") or "").tag
    suffix = span.start is not None and span.stop is None
    if suffix and response.status in (400, 416, 501):
        raise _NoSuffixRanges
    if response.status == 416 and span.start == 0:
        return b"", Stamp(0, tag)  # Only an empty file has no first byte.
    if response.status not in (200, 206):
        raise Fault(f"HTTP {response.status}", response.status, wait_s=_asked_wait_s(response))
    if headers.get("Content-Encoding", "identity") != "identity":
        raise Fault("the server compresses the file, so its byte ranges cannot be read", final=True)
    if response.status == 206:
        return _receive_range(span, response, tag)
    length = headers.get("Content-Length", "")
    if span.start is None or (length.isdecimal() and len(range(int(length))[span]) == int(length)):
        data = response.read()
        return data, Stamp(len(data), tag)
    if suffix and headers.get("Accept-Ranges") == "bytes":
        raise _NoSuffixRanges
    return _receive_copy(resource, span, response, tag)


def _asked_wait_s(response: urllib3.BaseHTTPResponse) -> int:
    """From `Retry-After`, or from the Hub's `RateLimit`, once that says that no requests remain."""
    asked = re.fullmatch(r"(\d+)", response.headers.get("Retry-After", ""))
    asked = asked or re.search(r"\br=0;\s*t=(\d+)", response.headers.get("RateLimit", ""))
    return int(asked[1]) if asked else 0


def _receive_range(span: slice, response: urllib3.BaseHTTPResponse, tag: str) -> tuple[bytes, Stamp]:
    stated = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if stated is None:
        raise Fault("the server does not say which bytes it sends", final=True)
    first, last, size = map(int, stated.groups())
    start, end, _ = span.indices(size)
    if (first, last + 1) != (start, end):
        raise Fault("the server sent other bytes than those asked for")
    data = response.read()
    if len(data) != end - start:
        raise Fault("the answer was cut short")
    return data, Stamp(size, tag)


def _receive_copy(resource: Resource, span: slice, response: urllib3.BaseHTTPResponse, tag: str) -> tuple[bytes, Stamp]:
    client = _client()
    with client.lock:
        copy = client.copies.setdefault((resource.url, tag), _Copy())
        client.copies.move_to_end((resource.url, tag))
        while (
            len(client.copies) > _COPIES or sum(old.size for old in client.copies.values()) - copy.size > _COPIES_BYTES
        ):
            client.copies.popitem(last=False)
    with copy.lock:
        if not (tag and copy.size and response.headers.get("Content-Length", str(copy.size)) == str(copy.size)):
            client.warner.warn(
                urlsplit(resource.path).netloc,
                "range",
                "the server ignores Range, so each file is downloaded whole into the temporary folder. "
                "Serve the files from one that honours it.",
            )
            copy.size = 0
            try:
                copy.fill(response)
            except OSError as error:
                raise Fault(f"no copy could be kept in the temporary folder: {error.strerror}", final=True) from None
        return copy.read(span), Stamp(copy.size, tag)
