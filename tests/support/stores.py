"""One folder served as each kind of store, with nothing left that could lead a client off loopback."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from daft_mcap.storage.options import (
    AzureOptions,
    GcsOptions,
    HttpOptions,
    HubOptions,
    RetryPolicy,
    S3Options,
    StorageOptions,
)
from tests.support.hub_server import HubServer
from tests.support.s3_server import KEY_ID, SECRET
from tests.support.web_server import WebServer

KINDS = ("s3", "gs", "az", "http", "hf")
BUCKETS = KINDS[:3]
HASTY = RetryPolicy(tries=4, first_backoff_s=0.001, read_timeout_s=5)


def isolate(monkeypatch, home):
    """Hides the machine's own credentials, endpoints and proxies."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "HF_TOKEN")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(home / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "aws-credentials"))


@dataclass
class Served:
    url: str
    folder: Path
    options: StorageOptions
    server: WebServer
    """The one that sends the files' bytes."""
    front: WebServer
    """The one that lists and checks credentials."""


@contextmanager
def serve(kind, folder, monkeypatch, retry_policy=HASTY):
    """Every kind's credential is, or holds, `SECRET`."""
    name = folder.name
    with HubServer({f"lab/{name}": folder}, token=SECRET) if kind == "hf" else WebServer(folder.parent) as front:
        monkeypatch.setenv("HF_ENDPOINT", front.url)
        monkeypatch.setenv("GOOGLE_BASE_URL", front.url)
        options = StorageOptions(
            S3Options(front.url, key_id=KEY_ID, secret=SECRET, retry_policy=retry_policy),
            # The port keeps this server's client apart from an earlier one's, which has read GOOGLE_BASE_URL.
            GcsOptions(token=f"{SECRET}-{front.server_port}", retry_policy=retry_policy),
            AzureOptions("account", front.url, sas_token=f"sv=1&sig={SECRET}", retry_policy=retry_policy),
            HttpOptions(SECRET, retry_policy),
            HubOptions(SECRET),
        )
        url = {"http": f"{front.url}/{name}", "hf": f"hf://datasets/lab/{name}"}.get(kind, f"{kind}://{name}")
        yield Served(url, folder, options, front.cdn if kind == "hf" else front, front)
