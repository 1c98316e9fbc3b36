"""Makes obstore's client for a bucket, from the options and the environment."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from obstore.store import AzureStore, GCSStore, S3Store

from daft_mcap.storage.faults import Fault
from daft_mcap.storage.options import AzureOptions, GcsOptions, S3Keys, S3Options

_PROFILE_KEYS_LAST = timedelta(minutes=9)
"""botocore renews keys that have under 10 minutes left, so those that it gives out last this long."""


class Connection(NamedTuple):
    client: S3Store | GCSStore | AzureStore
    keyless: bool = False
    """Requests are unsigned because no credentials were found, not because the user chose so."""


def connect(bucket: str, options: S3Options | GcsOptions | AzureOptions, *, retries: int) -> Connection:
    patience = options.patience
    common: dict[str, Any] = {
        "client_options": {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=patience.connect_timeout_s),
            "read_timeout": timedelta(seconds=patience.read_timeout_s),
            "timeout": timedelta(days=1),
        },
        "retry_config": {
            "max_retries": retries,
            "retry_timeout": timedelta(minutes=3),
            "backoff": {
                "init_backoff": timedelta(seconds=max(patience.first_backoff_s, 0.001)),
                "max_backoff": timedelta(seconds=10),
                "base": 2,
            },
        },
    }
    if isinstance(options, S3Options):
        return _s3(bucket, options, common)
    return Connection(
        _gcs(bucket, options, common) if isinstance(options, GcsOptions) else _azure(bucket, options, common)
    )


def s3_endpoint(options: S3Options) -> str | None:
    variables = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    return options.endpoint or next(filter(None, map(os.environ.get, variables)), None)


def _s3(bucket: str, options: S3Options, common: dict[str, Any]) -> Connection:
    provider = options.provider
    profile: dict[str, str] = {}
    if provider is None and not options.anonymous:
        provider, profile = _s3_keys(options)
    endpoint = s3_endpoint(options) or profile.get("endpoint_url")
    if endpoint and options.virtual_hosts:
        endpoint = endpoint.replace("://", f"://{bucket}.", 1)
    region = options.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    config = _given(
        endpoint=endpoint,
        aws_endpoint_url_s3=endpoint,  # It would outrank `endpoint` if it came from the environment.
        region=region or profile.get("region"),
        skip_signature=options.anonymous or provider is None,
        request_payer=options.requester_pays,
        virtual_hosted_style_request=options.virtual_hosts,
    )
    common["client_options"]["allow_invalid_certificates"] = not options.verify_tls
    if authorities := os.environ.get("AWS_CA_BUNDLE"):
        common["client_options"]["root_certificate"] = Path(authorities).read_bytes()

    def credential() -> Any:
        keys = provider() if provider else S3Keys("", "", None, None)
        expiry = keys.expiry and keys.expiry.astimezone(UTC)
        return {
            "access_key_id": keys.key_id,
            "secret_access_key": keys.secret,
            "token": keys.token,
            "expires_at": expiry,
        }

    # Always through a provider: obstore would mix given keys with a session token from the environment.
    client = S3Store(bucket, credential_provider=credential, **config, **common)
    return Connection(client, keyless=provider is None and not options.anonymous)


def _s3_keys(options: S3Options) -> tuple[Callable[[], S3Keys] | None, dict[str, str]]:
    """The keys, and the settings of the AWS profile where they come from one."""
    key_id, secret, token = options.key_id, options.secret, options.token
    if bool(key_id) != bool(secret):
        raise Fault("S3Config needs both key_id and access_key, or neither", final=True)
    if not key_id and not options.profile:
        key_id, secret, token = (
            os.environ.get(f"AWS_{name}") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
        )
    if key_id and secret:
        keys = S3Keys(key_id, secret, token or None, None)
        return lambda: keys, {}

    # obstore reads neither profiles nor single sign-on.
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        session = Session(profile=options.profile)
        found, profile = session.get_credentials(), session.get_scoped_config()
    except BotoCoreError as error:
        raise Fault(f"the AWS profile cannot be used: {type(error).__name__}", final=True) from None

    def current() -> S3Keys:
        frozen = found.get_frozen_credentials()
        return S3Keys(frozen.access_key, frozen.secret_key, frozen.token, datetime.now(UTC) + _PROFILE_KEYS_LAST)

    return None if found is None else current, profile


def _gcs(bucket: str, options: GcsOptions, common: dict[str, Any]) -> GCSStore:
    with ExitStack() as stack:
        path = options.credentials
        if path and path.lstrip().startswith("{"):
            # obstore takes a user's credentials, as against a service account's, only from a file.
            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "credentials.json")
            file.write_text(path)
            path = str(file)
        config = _given(application_credentials=path, bearer_token=options.token, skip_signature=options.anonymous)
        return GCSStore(bucket, **config, **common)


def _azure(container: str, options: AzureOptions, common: dict[str, Any]) -> AzureStore:
    config = _given(
        account_name=options.account or os.environ.get("AZURE_STORAGE_ACCOUNT"),
        endpoint=options.endpoint,
        account_key=options.key,
        sas_key=options.sas_token,
        token=options.token,
        tenant_id=options.tenant_id,
        client_id=options.client_id,
        client_secret=options.client_secret,
        use_fabric_endpoint=options.fabric,
        skip_signature=options.anonymous,
    )
    if not (options.key or options.sas_token or options.token or options.client_secret):
        config |= _given(account_key=os.environ.get("AZURE_STORAGE_KEY"))  # The name that Daft and `az` read.
    return AzureStore(container, **config, **common)


def _given(**settings: object) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}
