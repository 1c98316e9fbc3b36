"""A bucket on S3, Google Cloud Storage or Azure as a store."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from daft_mcap.errors import McapError
from daft_mcap.runtime import cache
from daft_mcap.storage.base import Buffer, FileChangedError, MissingFileError
from daft_mcap.storage.fork_relay import fork_safe
from daft_mcap.storage.options import AzureOptions, GcsOptions, S3Options
from daft_mcap.storage.remote import FileVersion, Listing, Store, join
from daft_mcap.storage.retries import RequestFailure, with_retries
from daft_mcap.temporary import TEMPORARY_PREFIX

if TYPE_CHECKING:
    from daft_mcap.storage.bucket_clients import Connection

T = TypeVar("T")

_PART_BYTES = 16 << 20
_MOST_PARTS = 10_000
_PAGE = 1000
_NAMES_A_SERVER = re.compile(r"(AZURE|GOOGLE)\w*_(BASE_URL|ENDPOINT|ACCOUNT_NAME|EMULATOR)")
"""obstore reads these variables by itself."""


@dataclass(frozen=True)
class Bucket(Store):
    root: str
    """The bucket's URL."""
    name: str
    options: S3Options | GcsOptions | AzureOptions
    suffix_ranges: bool

    def path(self, key: str) -> str:
        return join(self.root, key)

    def server(self) -> str:
        return cache("bucket_regions").load((self, "server"), self._server)

    @fork_safe
    def _server(self) -> str:
        def find() -> str:
            connection = self._connect(paged=False)
            config: Any = connection.client.config
            variables = sorted(pair for pair in os.environ.items() if _NAMES_A_SERVER.fullmatch(pair[0]))
            return connection.url or f"{config.get('account_name')} {config.get('endpoint')} {variables}"

        return with_retries(self.root, self.options.retry_policy, find)

    @fork_safe
    def fetch(self, key: str, span: slice, known: FileVersion | None = None) -> tuple[bytes, FileVersion]:
        def get(span: slice) -> tuple[bytes, FileVersion]:
            wanted = {"suffix": -span.start} if span.start and span.stop is None else (span.start, span.stop)
            options = {} if span.start is None else {"range": wanted}

            def request(client: Any) -> tuple[bytes, FileVersion]:
                result = client.get(key, options=options)
                version, data = _version(result.meta), result.bytes().to_bytes()
                if len(data) != len(range(version.size)[span]):
                    raise RequestFailure("the answer was cut short")
                return data, version

            return self._request(key, request)

        if span.start is None or span.start >= 0:
            return get(span)
        if self.suffix_ranges:
            try:
                return get(span)
            except (FileChangedError, _NoRangeError):
                pass  # Stores have no one answer for the last bytes of an empty file.
        version = self._request(key, lambda client: _version(client.head(key)))
        data, seen = get(slice(max(0, version.size + span.start), version.size)) if version.size else (b"", version)
        if seen != version:
            raise FileChangedError.of(self.path(key))
        return data, version

    @fork_safe
    def list(self, folder: str, *, deep: bool) -> Listing:
        listing = Listing({}, [])
        if deep:
            while not self._request(folder, lambda client: _list_on(client, folder, listing.files)):
                pass
        else:
            level = self._request(folder, lambda client: client.list_with_delimiter(folder or None), paged=True)
            listing.files.update((meta["path"], _version(meta)) for meta in level["objects"])
            listing.folders.extend(level["common_prefixes"])
        # Consoles mark a folder with an empty object, which obstore lists without its closing slash.
        for marker in {folder, *listing.folders, *(key.rpartition("/")[0] for key in listing.files)}:
            if marker in listing.files and (marker == folder or not listing.files[marker].size):
                del listing.files[marker]
        return listing

    @fork_safe
    def versions(self, keys: Sequence[str], most: int) -> dict[str, FileVersion]:
        """Of those sorted keys that a listing from the first of them shows within `most` objects."""
        # `commonpath` would rewrite keys that hold `//` or `./`.
        folder, wanted = os.path.commonprefix([keys[0], keys[-1]]).rpartition("/")[0], set(keys)  # noqa: RUF071

        def request(client: Any) -> dict[str, FileVersion]:
            found = {}
            for number, page in enumerate(client.list(folder or None, offset=keys[0][:-1], chunk_size=_PAGE), 1):
                found.update({meta["path"]: _version(meta) for meta in page if meta["path"] in wanted})
                if number * _PAGE >= most or any(meta["path"] >= keys[-1] for meta in page[-1:]):
                    break
            return found

        return self._request(folder, request)

    def put(self, key: str, parts: Buffer | Iterable[Buffer]) -> None:
        if isinstance(parts, bytes | memoryview):
            return self._upload(key, bytes(parts))
        # On disk first: parts that fail leave no upload open, a failed upload can be repeated, and the parts may
        # themselves come from a bucket, which obstore cannot read from inside an upload.
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as folder:
            whole = Path(folder, "upload")
            with whole.open("wb") as stream:
                stream.writelines(parts)
            return self._upload(key, whole)

    def put_new(self, key: str, data: Buffer) -> bool:
        return self._create(key, bytes(data))

    @fork_safe
    def delete(self, folder: str, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _PAGE):
            self._delete(folder, keys[start : start + _PAGE])

    def _delete(self, folder: str, keys: Sequence[str]) -> None:
        try:
            self._request(folder, lambda client: client.delete(list(keys)))
        except MissingFileError:  # Only S3 passes over a key that is not there.
            if len(keys) > 1:
                self._delete(folder, keys[: len(keys) // 2])
                self._delete(folder, keys[len(keys) // 2 :])

    @fork_safe
    def _upload(self, key: str, content: bytes | Path) -> None:
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        part_bytes = max(_PART_BYTES, size // _MOST_PARTS + 1)
        self._request(
            key,
            lambda client: client.put(key, content, chunk_size=part_bytes, max_concurrency=4),
            paged=size > part_bytes,
        )

    @fork_safe
    def _create(self, key: str, data: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        sent = 0

        def request(client: Any) -> bool:
            nonlocal sent
            sent += 1
            try:
                client.put(key, data, mode="create", use_multipart=False)
            except (AlreadyExistsError, PreconditionError):
                # An earlier try may have landed although its answer was lost.
                return sent > 1 and client.get(key).bytes().to_bytes() == data
            return True

        return self._request(key, request)

    def _request(self, key: str, request: Callable[[Any], T], *, paged: bool = False) -> T:
        """`paged` is for work of many requests, each of which obstore must repeat by itself."""
        from obstore.exceptions import BaseError

        def attempt(redirected: bool = False, renewed: bool = False) -> T:
            connection = self._connect(paged)
            try:
                return request(connection.client)
            except (BaseError, OSError, ValueError) as error:
                text = str(error)
                fault = _fault(error)
            if "Range request not supported" in text or "Received non-partial response" in text:
                raise _NoRangeError(
                    "the store ignores Range. Read the file by its http(s):// URL.", path=self.path(key)
                )
            elsewhere = re.search("redirect without LOCATION|AuthorizationHeaderMalformed", text)
            if elsewhere and not redirected and self._find_region(connection):
                return attempt(True, renewed)
            keyless = connection.keyless and fault.status in (401, 403)
            if keyless or "<Code>ExpiredToken</Code>" in text:
                self._disconnect(connection)  # A new connection looks for keys again.
                if not renewed:
                    return attempt(redirected, True)
            if keyless:
                raise RequestFailure(f"{fault.cause}; no credentials were found", fault.status)
            raise fault

        return with_retries(self.path(key), self.options.retry_policy, attempt)

    def _connect(self, paged: bool) -> Connection:
        from obstore.exceptions import BaseError

        from daft_mcap.storage.bucket_clients import connect

        def make() -> Connection:
            options = self.options
            if isinstance(options, S3Options):
                options = replace(options, region=cache("bucket_regions").get(self, options.region))
            try:
                return connect(self.name, options, retries=options.retry_policy.tries - 1 if paged else 0)
            except (BaseError, OSError, ValueError) as error:
                missing = "Account must be specified" in str(error)
                cause = "no storage account is named" if missing else "the credentials or settings are malformed"
                raise RequestFailure(cause, final=True) from None

        return cache("bucket_clients").load((self, paged), make)

    def _disconnect(self, failed: Connection) -> None:
        """Many requests fail together. Only the first drops the connections, so that they share the next."""
        clients = cache("bucket_clients")
        for paged in (False, True):
            if clients.discard((self, paged), failed):
                clients.discard((self, not paged), clients.get((self, not paged)))

    def _find_region(self, connection: Connection) -> bool:
        """Asks S3 where the bucket is. True where the request is worth making again."""
        from daft_mcap.storage import web

        if connection.url is None:
            return False
        with web.request("HEAD", connection.url, {}, self.options.retry_policy) as response:
            region = response.headers.get("x-amz-bucket-region")
        if region:
            cache("bucket_regions").put(self, region)
            self._disconnect(connection)
        return bool(region)


class _NoRangeError(McapError):
    """The store answered a request for a range with the whole object."""


def _version(meta: Any) -> FileVersion:
    return FileVersion.of(meta["size"], meta["e_tag"] or str(int(meta["last_modified"].timestamp())))


def _list_on(client: Any, folder: str, files: dict[str, FileVersion]) -> bool:
    """Adds the keys after the last in `files`. False where it broke off after adding some: tries then start anew."""
    from obstore.exceptions import GenericError

    before = len(files)
    try:
        for page in client.list(folder or None, offset=next(reversed(files), None), chunk_size=_PAGE):
            files.update((meta["path"], _version(meta)) for meta in page)
    except GenericError:
        if len(files) == before:
            raise
        return False
    return True


def _fault(error: Exception) -> RequestFailure:
    """Takes only the status and the error code from obstore's text, which also quotes URLs and the store's answer."""
    text = str(error)
    spent = re.search(r"after \d+ retries", text) is not None
    if raised := re.search(r"PyErr \{\s*type: <class '([\w.]+)'", text):
        return RequestFailure(f"the credentials provider failed: {raised[1]}")
    status = re.search(r"status code: (\d{3})", text)
    if re.search("[Tt]oken request|TokenRequest", text):
        # The status is the sign-in service's: its 404 says nothing about the file.
        refused = status is not None and status[1] in ("400", "401", "403")
        return RequestFailure(
            "no credentials could be obtained; public data needs anonymous=True", final=refused or spent
        )
    if status:
        code = re.search(r"<Code>(\w+)</Code>", text)
        cause = f"HTTP {status[1]} {code[1] if code else ''}".strip()
        # S3 reports an upload that stalled as a bad request.
        return RequestFailure(cause, None if code and code[1] == "RequestTimeout" else int(status[1]), final=spent)
    if isinstance(error, FileNotFoundError):
        return RequestFailure("HTTP 404", 404)
    for pattern, cause, final in (
        ("redirect without LOCATION", "the bucket is in another region", True),
        ("InvalidCertificate", "the server's certificate is not trusted", True),
        ("Could not parse path|InvalidPath|empty path segment", "a key has an empty, '.' or '..' part", True),
        ("dns error", "the host name is unknown", False),
        ("ConnectError|ConnectionRefused", "no connection could be made", False),
        ("TimedOut|timed out", "the server fell silent", False),
    ):
        if re.search(pattern, text):
            return RequestFailure(cause, final=final or spent)
    return RequestFailure("the connection broke, or the answer was malformed", final=spent)
