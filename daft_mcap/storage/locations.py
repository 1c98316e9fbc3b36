"""From a path or URL, as users type it, to the store that serves it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote, urlparse

from daft_mcap.storage.base import File, Folder, LocationError
from daft_mcap.storage.bucket import Bucket
from daft_mcap.storage.hub import HubDataset
from daft_mcap.storage.local import LocalFile, LocalFolder
from daft_mcap.storage.options import StorageOptions
from daft_mcap.storage.remote import RemoteFile, RemoteFolder, Store
from daft_mcap.storage.web_store import WebStore

_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+)://(.*?)\s*", re.I | re.S)
FILE_NAME = re.compile(r"\.(mcap|zstd?|bag|db3|jsonl?|ndjson|csv|tsv|parquet|ya?ml|toml|mp4|tar)$", re.I)
"""Names that are taken for files unseen. Others may be folders, such as `run.left` or `v1.2`."""


def open_file(location: str, options: StorageOptions) -> File:
    """Costs no I/O."""
    remote = parse_remote(location, options)
    return LocalFile(local_path(location)) if remote is None else RemoteFile(*remote)


def open_folder(location: str, options: StorageOptions) -> Folder:
    """Costs no I/O."""
    remote = parse_remote(location, options)
    return LocalFolder(local_path(location)) if remote is None else RemoteFolder(*remote)


def is_url(location: str) -> bool:
    """Whether it has a scheme, `file://` included."""
    return _URL.fullmatch(location) is not None


def local_path(location: str) -> str:
    return unquote(urlparse(location).path) if location.lower().startswith("file://") else os.path.expanduser(location)


def parse_remote(location: str, options: StorageOptions) -> tuple[Store, str] | None:
    """The store and the key within it. Errors do not quote the location, which may hold a secret."""
    url = _URL.fullmatch(location)
    if url is None or url[1].lower() == "file":
        return None
    scheme, rest = url[1].lower(), url[2]
    if scheme in ("http", "https"):
        with suppress(ValueError):
            if (parts := urlparse(f"{scheme}://{rest}")).hostname and parts.port != 0:
                return WebStore.parse(f"{scheme}://{rest}", options.http)
        raise LocationError(f"A URL has a malformed host or port. Write {scheme}://HOST[:PORT]/PATH.")
    if scheme == "hf":
        return HubDataset.parse(rest, options.hub, options.http.retry_policy)
    if scheme in ("az", "abfs", "abfss"):
        return _azure(scheme, rest, options)
    if scheme not in ("s3", "s3a", "gs", "gcs"):
        raise LocationError(f"{scheme}:// is not supported. Use a path, s3://, gs://, az://, http(s):// or hf://.")
    name, _, key = rest.partition("/")
    if not re.fullmatch(r"[\w.-]+", name):
        raise LocationError(f"A URL has no plain bucket name. Write {scheme}://BUCKET/KEY, with any keys in io_config.")
    store_options = options.s3 if scheme[0] == "s" else options.gcs
    return Bucket(f"{scheme}://{name}", name, store_options, options.suffix_ranges), key


def _azure(scheme: str, rest: str, options: StorageOptions) -> tuple[Store, str]:
    azure = options.azure
    unsigned, _, query = rest.rpartition("?")
    if unsigned and re.search(r"(^|&)sig=", query):
        rest, azure = unsigned, replace(azure, sas_token=query, key=None, token=None)
    authority, _, key = rest.partition("/")
    parts = re.fullmatch(r"([\w$-]+)(?:@([\w-]+)\.([\w.-]+))?", authority)
    if parts is None:
        raise LocationError(f"A URL has no plain container name. Write {scheme}://CONTAINER/KEY.")
    if parts[2]:
        # obstore speaks the Blob API, which every account serves beside that of the Data Lake.
        domain = re.sub(r"\bdfs\.", "blob.", parts[3].lower(), count=1)
        endpoint = None if domain == "blob.core.windows.net" else f"https://{parts[2]}.{domain}"
        fabric = azure.fabric or "fabric" in domain
        azure = replace(azure, account=parts[2], endpoint=azure.endpoint or endpoint, fabric=fabric)
    return Bucket(f"{scheme}://{authority}", parts[1], azure, suffix_ranges=False), key
