"""Completes S3 options from the environment and the AWS profile, which obstore does not read."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from daft_mcap.storage.options import S3Keys, S3Options
from daft_mcap.storage.retries import RequestFailure

_PROFILE_KEYS_LAST = timedelta(minutes=9)
"""botocore renews keys that have under 10 minutes left, so those that it gives out last this long."""

Provider = Callable[[], S3Keys]


class AwsSettings(NamedTuple):
    endpoint: str
    region: str | None
    provider: Provider | None
    ca_bundle: str | None
    virtual_hosts: bool = False


def aws_settings(options: S3Options) -> AwsSettings:
    """The profile names the host whether or not the keys come from it."""
    provider = options.provider or (None if options.anonymous else _given_keys(options))
    needs_keys = provider is None and not options.anonymous
    endpoint = options.endpoint or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if os.environ.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "").lower() == "true":
        endpoint = options.endpoint
    region = options.region or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    if endpoint and not needs_keys and not options.profile:
        return AwsSettings(endpoint.rstrip("/"), region, provider, _variable("AWS_CA_BUNDLE"))

    from botocore import exceptions
    from botocore.session import Session

    try:
        session = Session(profile=options.profile)
        profile = session.get_scoped_config()
        region = region or profile.get("region")
        return AwsSettings(
            (endpoint or _profile_endpoint(session, region)).rstrip("/"),
            region,
            _profile_keys(session) if needs_keys else provider,
            session.get_config_variable("ca_bundle"),
            (session.get_config_variable("s3") or {}).get("addressing_style") == "virtual",
        )
    except (exceptions.CredentialRetrievalError, exceptions.MetadataRetrievalError) as error:
        raise RequestFailure(f"the credentials provider failed: {type(error).__name__}") from None
    except exceptions.BotoCoreError as error:
        raise RequestFailure(f"the AWS profile cannot be used: {type(error).__name__}", final=True) from None


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _given_keys(options: S3Options) -> Provider | None:
    key_id, secret, token = options.key_id, options.secret, options.token
    if bool(key_id) != bool(secret):
        raise RequestFailure("S3Config needs both key_id and access_key, or neither", final=True)
    if not key_id and not options.profile:
        key_id, secret, token = map(_variable, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
    if not (key_id and secret):
        return None
    keys = S3Keys(key_id, secret, token or None, None)
    return lambda: keys


def _profile_endpoint(session: Any, region: str | None) -> str:
    """As the AWS CLI finds it: from `[services]`, `endpoint_url`, the region's partition and the FIPS setting."""
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(signature_version=UNSIGNED, s3={"us_east_1_regional_endpoint": "regional"})
    return session.create_client("s3", region or "us-east-1", config=config).meta.endpoint_url


def _profile_keys(session: Any) -> Provider | None:
    found = session.get_credentials()

    def current() -> S3Keys:
        frozen = found.get_frozen_credentials()
        return S3Keys(frozen.access_key, frozen.secret_key, frozen.token, datetime.now(UTC) + _PROFILE_KEYS_LAST)

    return None if found is None else current
