"""Makes obstore's client for a bucket, from the options and the environment."""

from __future__ import annotations

import os
import tempfile
from contextlib import ExitStack
from datetime import UTC, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from obstore.store import AzureStore, GCSStore, S3Store

from daft_mcap.storage.aws import aws_settings
from daft_mcap.storage.options import AzureOptions, GcsOptions, S3Keys, S3Options
from daft_mcap.temporary import TEMPORARY_PREFIX

_AZURE_AUTHORITIES = {
    ".chinacloudapi.cn": "https://login.chinacloudapi.cn",
    ".usgovcloudapi.net": "https://login.microsoftonline.us",
}
"""Where a service principal signs in, by the end of its storage account's host."""


class Connection(NamedTuple):
    client: S3Store | GCSStore | AzureStore
    keyless: bool = False
    """Requests are unsigned because no credentials were found, not because the user chose so."""
    url: str | None = None
    """Where an S3 bucket is asked for its region."""


def connect(bucket: str, options: S3Options | GcsOptions | AzureOptions, *, retries: int) -> Connection:
    retry_policy = options.retry_policy
    common: dict[str, Any] = {
        "client_options": {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=retry_policy.connect_timeout_s),
            "read_timeout": timedelta(seconds=retry_policy.read_timeout_s),
            "timeout": timedelta(days=1),
        },
        "retry_config": {
            "max_retries": retries,
            "retry_timeout": timedelta(minutes=3),
            "backoff": {
                "init_backoff": timedelta(seconds=max(retry_policy.first_backoff_s, 0.001)),
                "max_backoff": timedelta(seconds=10),
                "base": 2,
            },
        },
    }
    if isinstance(options, S3Options):
        return _s3(bucket, options, common)
    if isinstance(options, GcsOptions):
        return Connection(_gcs(bucket, options, common))
    return Connection(_azure(bucket, options, common))


def _s3(bucket: str, options: S3Options, common: dict[str, Any]) -> Connection:
    aws = aws_settings(options)
    provider = aws.provider
    # A certificate for *.HOST does not cover a bucket with a dot in its name.
    virtual = options.virtual_hosts or (aws.virtual_hosts and "." not in bucket)
    endpoint = aws.endpoint.replace("://", f"://{bucket}.", 1) if virtual else aws.endpoint
    config = _given(
        endpoint=endpoint,
        aws_endpoint_url_s3=endpoint,  # It would outrank `endpoint` if it came from the environment.
        region=aws.region,
        skip_signature=options.anonymous or provider is None,
        request_payer=options.requester_pays,
        virtual_hosted_style_request=virtual,
    )
    common["client_options"]["allow_invalid_certificates"] = not options.verify_tls
    if aws.ca_bundle:
        common["client_options"]["root_certificate"] = Path(aws.ca_bundle).expanduser().read_bytes()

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
    keyless = provider is None and not options.anonymous
    return Connection(client, keyless, endpoint if virtual else f"{endpoint}/{bucket}")


def _gcs(bucket: str, options: GcsOptions, common: dict[str, Any]) -> GCSStore:
    with ExitStack() as stack:
        path = options.credentials
        if path and path.lstrip().startswith("{"):
            # obstore takes a user's credentials, as against a service account's, only from a file.
            file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX)), "credentials.json")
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
    for ending, authority in _AZURE_AUTHORITIES.items():
        named = os.environ.get("AZURE_AUTHORITY_HOST") or os.environ.get("AZURE_STORAGE_AUTHORITY_HOST")
        if (options.endpoint or "").endswith(ending) and not named:
            config["authority_host"] = authority
    if not (options.key or options.sas_token or options.token or options.client_secret):
        config |= _given(account_key=os.environ.get("AZURE_STORAGE_KEY"))  # The name that Daft and `az` read.
    return AzureStore(container, **config, **common)


def _given(**settings: object) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}
