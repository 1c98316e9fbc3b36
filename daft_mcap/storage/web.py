"""Byte ranges over HTTP, from servers that may redirect or ignore `Range`."""

from __future__ import annotations

import http.client
import logging
import os
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import IO, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from daft_mcap.errors import Warner
from daft_mcap.runtime import budget, cache
from daft_mcap.runtime.threads import CONNECTIONS
from daft_mcap.storage.options import RetryPolicy
from daft_mcap.storage.remote import FileVersion
from daft_mcap.storage.retries import RequestFailure, with_retries

_REDIRECTS = 10
_OPEN_COPIES = 64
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
    retry_policy: RetryPolicy

    def headers_for(self, url: str) -> dict[str, str]:
        return dict(self.headers) if urlsplit(url)[:2] == urlsplit(self.url)[:2] else {}


class _Link(NamedTuple):
    """A step on the way to a file's bytes."""

    url: str
    tag: str | None
    """The Hub names a file's version in its redirect; the CDN behind it has ETags of its own."""

    def after(self, response: urllib3.BaseHTTPResponse) -> _Link:
        target = response.get_redirect_location()
        return _Link(
            urljoin(self.url, target) if target else self.url, self.tag or response.headers.get("X-Linked-ETag")
        )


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


def _pool(scheme: str, host: str) -> urllib3.PoolManager:
    size = 4 * CONNECTIONS
    proxy = getproxies().get(scheme)
    if not proxy or proxy_bypass(host):
        return urllib3.PoolManager(maxsize=size)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=size)


@contextmanager
def unlogged() -> Iterator[None]:
    """Keeps the URLs of this thread's requests out of urllib3's log."""
    token = _requesting.set(True)
    try:
        yield
    finally:
        _requesting.reset(token)


@contextmanager
def request(
    method: str, url: str, headers: Mapping[str, str], retry_policy: RetryPolicy
) -> Iterator[urllib3.BaseHTTPResponse]:
    """One exchange, with its body unread. Whatever breaks it, also while the body is read, is a `RequestFailure`."""
    response = None
    try:
        origin = urlsplit(url)[:2]
        pool = cache("web_hosts").load(origin, lambda: _pool(*origin))
        with unlogged():
            response = pool.urlopen(
                method,
                url,
                headers={"Accept-Encoding": "identity", "User-Agent": "daft-mcap", **headers},
                timeout=urllib3.Timeout(connect=retry_policy.connect_timeout_s, read=retry_policy.read_timeout_s),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            yield response
    except (urllib3.exceptions.HTTPError, http.client.HTTPException, ValueError) as error:
        raise _fault(error) from None
    finally:
        if response is not None:
            response.close()  # A body that was read to its end has already given its connection back.
            response.release_conn()


def _fault(error: Exception) -> RequestFailure:
    kinds = urllib3.exceptions
    if isinstance(error, kinds.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return RequestFailure(
            "the server's certificate is not trusted; SSL_CERT_FILE names other authorities", final=True
        )
    if isinstance(error, ValueError | http.client.InvalidURL) and not isinstance(error, http.client.IncompleteRead):
        return RequestFailure("a URL or header is malformed", final=True)
    for kind, cause in (
        (kinds.NameResolutionError, "the host name is unknown"),
        (kinds.NewConnectionError, "no connection could be made"),
        (kinds.ProxyError, "the proxy could not be reached"),
        (kinds.TimeoutError, "the server fell silent"),
    ):
        if isinstance(error, kind):
            return RequestFailure(cause)
    return RequestFailure("the connection broke")


def fetch(resource: Resource, span: slice, known: FileVersion | None) -> tuple[bytes, FileVersion]:
    """As `Store.fetch`."""
    if known is not None and (copy := cache("downloads").get((resource.url, known.tag))) is not None:
        with copy.lock:
            if copy.size == known.size:
                return copy.read(span), known
    with suppress(_NoSuffixRanges):
        return with_retries(resource.path, resource.retry_policy, lambda: _fetch_once(resource, span, known))
    size = (version := fetch(resource, slice(0, 1), known)[1]).size
    return fetch(resource, slice(max(0, size + span.start), size), version) if size else (b"", version)


def _fetch_once(resource: Resource, span: slice, known: FileVersion | None) -> tuple[bytes, FileVersion]:
    links, key, on_hub = cache("redirects"), (resource.url, known), _is_resolve_url(resource.url)
    if (link := links.get(key)) is not None:
        try:
            return _follow(resource, span, link)[:2]
        except RequestFailure as fault:
            if fault.transient:
                raise
            links.discard(key, link)  # The target's signature has expired. Another thread may have renewed it.
    start = _Link(resource.url, None)
    if on_hub:
        start = _hub_link(resource) if known is None else links.load(key, lambda: _hub_link(resource))
    data, version, link = _follow(resource, span, start)
    if link.url != resource.url or on_hub:
        links.put((resource.url, version), link)
    return data, version


def hub_endpoint() -> str | None:
    """The Hub's client reads this only once, when it is imported."""
    return os.environ.get("HF_ENDPOINT", "").rstrip("/") or None


def _is_resolve_url(url: str) -> bool:
    """Whether the Hub, or the mirror in `HF_ENDPOINT`, answers this URL with the link to a file."""
    parts, mirror = urlsplit(url), urlsplit(hub_endpoint() or "").netloc
    return "/resolve/" in parts.path and parts.netloc in ("huggingface.co", "hf.co", mirror)


def _hub_link(resource: Resource) -> _Link:
    """Where the Hub keeps a file. It signs the link for the range that it is asked for, so it is asked for none."""
    link = _Link(resource.url, None)
    for _ in range(_REDIRECTS):  # A renamed repository redirects to the resolve URL of its new name.
        with request("HEAD", link.url, resource.headers_for(link.url), resource.retry_policy) as response:
            response.drain_conn()
            if response.status >= 400:
                raise _refusal(response)
            asked, link = link, link.after(response)
        if link.url == asked.url or not _is_resolve_url(link.url):
            break
    return link


def _follow(resource: Resource, span: slice, link: _Link) -> tuple[bytes, FileVersion, _Link]:
    for _ in range(_REDIRECTS):
        headers = resource.headers_for(link.url)
        if span.start is not None:
            headers["Range"] = f"bytes={span.start}" if span.stop is None else f"bytes={span.start}-{span.stop - 1}"
        with request("GET", link.url, headers, resource.retry_policy) as response:
            link = link.after(response)
            if not response.get_redirect_location():
                return *_receive(resource, span, response, link.tag), link
            response.drain_conn()
    raise RequestFailure(f"more than {_REDIRECTS} redirects", final=True)


def _receive(
    resource: Resource, span: slice, response: urllib3.BaseHTTPResponse, tag: str | None
) -> tuple[bytes, FileVersion]:
    headers = response.headers
    tag = FileVersion.of(0, tag or headers.get("ETag") or headers.get("Last-Modified") or "").tag
    suffix = span.start is not None and span.stop is None
    if suffix and response.status in (400, 416, 501):
        raise _NoSuffixRanges
    if response.status == 416 and span.start == 0:
        return b"", FileVersion(0, tag)  # Only an empty file has no first byte.
    if response.status not in (200, 206):
        raise _refusal(response)
    if headers.get("Content-Encoding", "identity") != "identity":
        raise RequestFailure("the server compresses the file, so its byte ranges cannot be read", final=True)
    if response.status == 206:
        return _receive_range(span, response, tag)
    length = headers.get("Content-Length", "")
    if span.start is None or (length.isdecimal() and len(range(int(length))[span]) == int(length)):
        data = response.read()
        return data, FileVersion(len(data), tag)
    if suffix and headers.get("Accept-Ranges") == "bytes":
        raise _NoSuffixRanges
    return _receive_copy(resource, span, response, tag)


def _refusal(response: urllib3.BaseHTTPResponse) -> RequestFailure:
    """The wait is from `Retry-After`, or from the Hub's `RateLimit`, once that says that no requests remain."""
    asked = re.fullmatch(r"(\d+)", response.headers.get("Retry-After", ""))
    asked = asked or re.search(r"\br=0;\s*t=(\d+)", response.headers.get("RateLimit", ""))
    return RequestFailure(f"HTTP {response.status}", response.status, wait_s=int(asked[1]) if asked else 0)


def _receive_range(span: slice, response: urllib3.BaseHTTPResponse, tag: str) -> tuple[bytes, FileVersion]:
    stated = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if stated is None:
        raise RequestFailure("the server does not say which bytes it sends", final=True)
    first, last, size = map(int, stated.groups())
    start, end, _ = span.indices(size)
    if (first, last + 1) != (start, end):
        raise RequestFailure("the server sent other bytes than those asked for")
    data = response.read()
    if len(data) != end - start:
        raise RequestFailure("the answer was cut short")
    return data, FileVersion(size, tag)


def _receive_copy(
    resource: Resource, span: slice, response: urllib3.BaseHTTPResponse, tag: str
) -> tuple[bytes, FileVersion]:
    key, least_weight = (resource.url, tag), budget("downloads") // _OPEN_COPIES
    copy = cache("downloads").load(key, _Copy, lambda _: least_weight)
    with copy.lock:
        if not (tag and copy.size and response.headers.get("Content-Length", str(copy.size)) == str(copy.size)):
            Warner("web").warn(
                urlsplit(resource.path).netloc,
                "range",
                "the server ignores Range, so each file is downloaded whole into the temporary folder. "
                "Serve the files from one that honours it.",
            )
            copy.size = 0
            try:
                copy.fill(response)
            except OSError as error:
                raise RequestFailure(
                    f"no copy could be kept in the temporary folder: {error.strerror}", final=True
                ) from None
            # Any two may stay, however large, or two readers would download theirs by turns.
            cache("downloads").put(key, copy, min(max(copy.size, least_weight), budget("downloads") // 2))
        return copy.read(span), FileVersion(copy.size, tag)
