"""Turns Daft's `IOConfig` into the storage layer's own options, for the front doors."""

from __future__ import annotations

import pickle
import struct
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from daft_mcap.storage.options import (
    AzureOptions,
    GcsOptions,
    HttpOptions,
    HubOptions,
    Patience,
    S3Keys,
    S3Options,
    StorageOptions,
)

if TYPE_CHECKING:
    from daft.io import AzureConfig, HTTPConfig, IOConfig, S3Config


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
    http, bare = _HttpSettings.of(io_config.http), io_config.replace(s3=daft.io.S3Config())
    return StorageOptions(
        s3=_s3(io_config.s3),
        gcs=GcsOptions(gcs.credentials, gcs.token, gcs.anonymous, _patience(gcs, daft.io.GCSConfig())),
        azure=_azure(io_config.azure),
        http=HttpOptions(http.bearer_token, _patience(http, _HttpSettings.of(daft.io.HTTPConfig()))),
        hub=HubOptions(hub.token, hub.anonymous),
        suffix_ranges=_serialized(bare) == _serialized(bare.replace(disable_suffix_range=False)),
    )


def _serialized(io_config: IOConfig) -> bytes:
    """The only way to some settings: Daft takes them but has no attribute that gives them back."""
    reduced: Any = io_config.__reduce__()
    return reduced[1][0]


@dataclass(frozen=True)
class _HttpSettings:
    """The contents of an `HTTPConfig`."""

    bearer_token: str | None = field(repr=False)
    retry_initial_backoff_ms: int
    connect_timeout_ms: int
    read_timeout_ms: int
    num_tries: int

    @classmethod
    def of(cls, config: HTTPConfig) -> _HttpSettings:
        from daft.io import HTTPConfig, IOConfig

        # The token is an optional string in bincode, and the numbers follow it. A known token shows where it starts.
        start = _serialized(IOConfig(http=HTTPConfig(bearer_token="marker"))).index(b"marker") - struct.calcsize("<?Q")
        data = _serialized(IOConfig(http=config))[start:]
        has_token, length = struct.unpack_from("<?Q", data)
        token, numbers = (data[9 : 9 + length].decode(), data[9 + length :]) if has_token else (None, data[1:])
        return cls(token, *struct.unpack_from("<QQQI", numbers))


@dataclass(frozen=True)
class _Provider:
    """A user's `credentials_provider`, kept as bytes so that even a lambda reaches spawned workers."""

    pickled: bytes = field(repr=False)

    def __call__(self) -> S3Keys:
        given = pickle.loads(self.pickled)()
        return S3Keys(given.key_id, given.access_key, given.session_token, given.expiry)


def _s3(config: S3Config) -> S3Options:
    from daft.pickle import dumps

    provider = config.credentials_provider
    return S3Options(
        endpoint=_endpoint(config.endpoint_url, config.use_ssl),
        region=config.region_name,
        key_id=config.key_id,
        secret=config.access_key,
        token=config.session_token,
        provider=None if provider is None else _Provider(dumps(provider)),
        profile=config.profile_name,
        anonymous=config.anonymous,
        requester_pays=bool(config.requester_pays),
        virtual_hosts=bool(config.force_virtual_addressing),
        verify_tls=config.verify_ssl,
        patience=_patience(config, type(config)()),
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


def _patience(config: object, default: object) -> Patience:
    """What the user has changed. Daft's own defaults would stall a decoder for a second at each fault."""
    changed: dict[str, Any] = {
        ours: getattr(config, theirs) / 1000 if theirs.endswith("_ms") else getattr(config, theirs)
        for ours, theirs in (
            ("tries", "num_tries"),
            ("first_backoff_s", "retry_initial_backoff_ms"),
            ("connect_timeout_s", "connect_timeout_ms"),
            ("read_timeout_s", "read_timeout_ms"),
        )
        if getattr(config, theirs) != getattr(default, theirs)
    }
    return Patience(**changed)
