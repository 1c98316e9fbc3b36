"""Turns Daft's `IOConfig` into the storage layer's own options, without importing Daft."""

from __future__ import annotations

import pickle
import re
import sys
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import cloudpickle

from daft_mcap.errors import McapError
from daft_mcap.storage.options import (
    AzureOptions,
    GcsOptions,
    HttpOptions,
    HubOptions,
    RetryPolicy,
    S3Keys,
    S3Options,
    StorageOptions,
)

if TYPE_CHECKING:
    from daft.io import AzureConfig, HTTPConfig, IOConfig, S3Config

_HTTP_LABELS = {
    "Max retries": "num_tries",
    "Retry initial backoff ms": "retry_initial_backoff_ms",
    "Connect timeout ms": "connect_timeout_ms",
    "Read timeout ms": "read_timeout_ms",
}


def storage_options(io_config: IOConfig | None) -> StorageOptions:
    """None means Daft's default `IOConfig`. Where Daft is not loaded nobody can have set one, so it stays unloaded."""
    daft = sys.modules.get("daft")
    if io_config is None:
        if daft is None:
            return StorageOptions()
        io_config = daft.context.get_context().daft_planning_config.default_io_config
    elif daft is None or not isinstance(io_config, daft.io.IOConfig):
        # Only the type is named: the value is likely to hold keys.
        raise TypeError(f"io_config must be a daft.io.IOConfig or None, not a {type(io_config).__name__}.")
    gcs, hub = io_config.gcs, io_config.hf
    return StorageOptions(
        s3=_s3(io_config.s3),
        gcs=GcsOptions(gcs.credentials, gcs.token, gcs.anonymous, _retry_policy(gcs, daft.io.GCSConfig())),
        azure=_azure(io_config.azure),
        http=_http(io_config.http),
        hub=HubOptions(hub.token, hub.anonymous),
        suffix_ranges="Disable suffix range = true" not in str(io_config),
    )


def _http(config: HTTPConfig) -> HttpOptions:
    """An `HTTPConfig` has no attributes. It prints the settings that differ from its defaults."""
    printed = dict(re.findall(r"^(.+) = (.+)$", str(config), re.M))
    numbers = {name: int(printed[label]) for label, name in _HTTP_LABELS.items() if label in printed}
    token = _bearer_token(config, numbers) if "Bearer token" in printed else None
    return HttpOptions(token, _retry_policy(SimpleNamespace(**numbers), None))


def _bearer_token(config: HTTPConfig, numbers: dict[str, int]) -> str:
    """Daft prints the token redacted. It is the piece of the pickle from which an equal config can be made."""

    def pickle_with(token: str) -> bytes:
        return pickle.dumps(type(config)(bearer_token=token, **numbers))

    pickled = pickle.dumps(config)
    head = pickled.removesuffix(pickle_with("marker").rpartition(b"marker")[2])
    for start in range(len(head) + 1):
        if pickle_with(token := head[start:].decode(errors="replace")) == pickled:
            return token
    raise McapError("HTTPConfig's bearer_token cannot be read with this release of Daft. Install daft-mcap again.")


@dataclass(frozen=True)
class _Provider:
    """A user's `credentials_provider`, kept as bytes so that even a lambda reaches spawned workers."""

    pickled: bytes = field(repr=False)

    def __call__(self) -> S3Keys:
        given = pickle.loads(self.pickled)()
        return S3Keys(given.key_id, given.access_key, given.session_token, given.expiry)


def _s3(config: S3Config) -> S3Options:
    provider = config.credentials_provider
    return S3Options(
        endpoint=_endpoint(config.endpoint_url, config.use_ssl),
        region=config.region_name,
        key_id=config.key_id,
        secret=config.access_key,
        token=config.session_token,
        provider=None if provider is None else _Provider(cloudpickle.dumps(provider)),
        profile=config.profile_name,
        anonymous=config.anonymous,
        requester_pays=bool(config.requester_pays),
        virtual_hosts=bool(config.force_virtual_addressing),
        verify_tls=config.verify_ssl,
        retry_policy=_retry_policy(config, type(config)()),
    )


def _azure(config: AzureConfig) -> AzureOptions:
    return AzureOptions(
        account=config.storage_account,
        endpoint=_endpoint(config.endpoint_url, config.use_ssl is not False),
        key=config.access_key,
        sas_token=config.sas_token,
        token=config.bearer_token,
        tenant_id=config.tenant_id,
        client_id=config.client_id,
        client_secret=config.client_secret,
        fabric=bool(config.use_fabric_endpoint),
        anonymous=bool(config.anonymous),
    )


def _endpoint(url: str | None, tls: bool) -> str | None:
    if not url:
        return None
    return (url if "://" in url else f"{'https' if tls else 'http'}://{url}").rstrip("/")


def _retry_policy(config: object, default: object) -> RetryPolicy:
    """What the user has changed. Daft's own defaults would stall a decoder for a second at each fault."""
    changed: dict[str, Any] = {
        ours: getattr(config, theirs) / 1000 if theirs.endswith("_ms") else getattr(config, theirs)
        for ours, theirs in (
            ("tries", "num_tries"),
            ("first_backoff_s", "retry_initial_backoff_ms"),
            ("connect_timeout_s", "connect_timeout_ms"),
            ("read_timeout_s", "read_timeout_ms"),
        )
        if getattr(config, theirs, None) != getattr(default, theirs, None)
    }
    return RetryPolicy(**changed)
