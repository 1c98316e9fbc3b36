"""How to reach remote stores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple


@dataclass(frozen=True)
class RetryPolicy:
    """How long to keep at one request."""

    tries: int = 10
    first_backoff_s: float = 0.1
    connect_timeout_s: float = 10.0
    read_timeout_s: float = 30.0
    """The longest silence within an answer."""


class S3Keys(NamedTuple):
    key_id: str
    secret: str
    token: str | None
    expiry: datetime | None


@dataclass(frozen=True)
class S3Options:
    endpoint: str | None = field(default=None, repr=False)
    region: str | None = None
    key_id: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    provider: Callable[[], S3Keys] | None = field(default=None, repr=False)
    profile: str | None = None
    anonymous: bool = False
    requester_pays: bool = False
    virtual_hosts: bool = False
    verify_tls: bool = True
    retry_policy: RetryPolicy = RetryPolicy()


@dataclass(frozen=True)
class GcsOptions:
    credentials: str | None = field(default=None, repr=False)
    """The JSON of a credentials file, or its path."""
    token: str | None = field(default=None, repr=False)
    anonymous: bool = False
    retry_policy: RetryPolicy = RetryPolicy()


@dataclass(frozen=True)
class AzureOptions:
    account: str | None = None
    endpoint: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    sas_token: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    tenant_id: str | None = field(default=None, repr=False)
    client_id: str | None = field(default=None, repr=False)
    client_secret: str | None = field(default=None, repr=False)
    fabric: bool = False
    anonymous: bool = False
    retry_policy: RetryPolicy = RetryPolicy()


@dataclass(frozen=True)
class HttpOptions:
    token: str | None = field(default=None, repr=False)
    retry_policy: RetryPolicy = RetryPolicy()


@dataclass(frozen=True)
class HubOptions:
    token: str | None = field(default=None, repr=False)
    anonymous: bool = False


@dataclass(frozen=True)
class StorageOptions:
    """Credentials and endpoints. Hashable and picklable; its repr shows no secret.

    What is not set here comes from the environment of the process that makes the request.
    """

    s3: S3Options = S3Options()
    gcs: GcsOptions = GcsOptions()
    azure: AzureOptions = AzureOptions()
    http: HttpOptions = HttpOptions()
    hub: HubOptions = HubOptions()
    suffix_ranges: bool = True
    """Whether stores understand a request for "the last n bytes"."""
