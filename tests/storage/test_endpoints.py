"""Which host a request is for. Hosts other than loopback are read from the client's settings: nothing is sent."""

import pytest

from daft_mcap.storage import StorageOptions, UnavailableError, open_file
from daft_mcap.storage.bucket_clients import connect
from daft_mcap.storage.options import AzureOptions, S3Keys, S3Options
from tests.support.web_server import WebServer

KEYS = "aws_access_key_id = PROFILE\naws_secret_access_key = s\n"
PROFILES = {
    "endpoint_url": "endpoint_url = {url}\n",
    "services": "endpoint_url = http://127.0.0.1:1\nservices = own\n[services own]\ns3 =\n  endpoint_url = {url}\n",
}
CREDENTIALS = {
    "profile": {},
    "environment": {},
    "given": {"key_id": "K", "secret": "s"},
    "provider": {"provider": lambda: S3Keys("K", "s", None, None)},
    "anonymous": {"anonymous": True},
}


def settings(url, options):
    store = open_file(url, options)._store
    return connect(store.name, store.options, retries=0).client.config


@pytest.mark.parametrize("credentials", CREDENTIALS)
@pytest.mark.parametrize("profile", PROFILES)
def test_the_profile_names_the_host_wherever_the_keys_come_from(
    folder, content, tmp_path, monkeypatch, profile, credentials
):
    if credentials == "environment":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ENV")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    with WebServer(folder.parent) as server:
        (tmp_path / "aws-config").write_text(f"[default]\n{KEYS}{PROFILES[profile].format(url=server.url)}")
        # The region keeps this connection apart from those of earlier tests.
        options = StorageOptions(S3Options(region=f"port-{server.server_port}", **CREDENTIALS[credentials]))
        assert settings("s3://fleet/a.mcap", options).get("endpoint") == server.url
        assert open_file("s3://fleet/a.mcap", options).read(0, 4) == content[:4]


@pytest.mark.parametrize(
    ("profile", "endpoint"),
    [
        ("", "https://s3.us-east-1.amazonaws.com"),
        ("region = cn-north-1", "https://s3.cn-north-1.amazonaws.com.cn"),
        ("region = us-east-2\nuse_fips_endpoint = true", "https://s3-fips.us-east-2.amazonaws.com"),
        ("endpoint_url = https://lab.invalid\ns3 =\n  addressing_style = virtual", "https://fleet.lab.invalid"),
        (
            "endpoint_url = https://lab.invalid\nignore_configured_endpoint_urls = true",
            "https://s3.us-east-1.amazonaws.com",
        ),
    ],
)
def test_the_host_is_the_one_that_the_aws_cli_would_take(tmp_path, profile, endpoint):
    (tmp_path / "aws-config").write_text(f"[profile lab]\n{KEYS}{profile}\n")
    assert settings("s3://fleet/a", StorageOptions(S3Options(profile="lab"))).get("endpoint") == endpoint


def test_io_config_and_then_the_environment_outrank_the_profile(tmp_path, monkeypatch):
    (tmp_path / "aws-config").write_text(f"[default]\n{KEYS}endpoint_url = https://profile.invalid\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "https://variable.invalid")
    assert settings("s3://fleet/a", StorageOptions())["endpoint"] == "https://variable.invalid"
    assert (
        settings("s3://fleet/a", StorageOptions(S3Options("https://own.invalid")))["endpoint"] == "https://own.invalid"
    )


def test_a_services_section_that_is_missing_is_an_error_and_not_the_public_cloud(tmp_path, monkeypatch):
    (tmp_path / "aws-config").write_text(f"[profile lost]\n{KEYS}services = absent\n")
    monkeypatch.setattr("daft_mcap.storage.bucket_clients.S3Store", lambda *_, **__: pytest.fail("a client was made"))
    with pytest.raises(UnavailableError, match="the AWS profile cannot be used: InvalidConfigError"):
        open_file("s3://fleet/a.mcap", StorageOptions(S3Options(profile="lost"))).read(0, 1)


@pytest.mark.parametrize(
    ("host", "endpoint", "authority"),
    [
        ("lab.dfs.core.windows.net", None, None),
        ("lab.dfs.core.chinacloudapi.cn", "https://lab.blob.core.chinacloudapi.cn", "https://login.chinacloudapi.cn"),
        (
            "lab.blob.core.usgovcloudapi.net",
            "https://lab.blob.core.usgovcloudapi.net",
            "https://login.microsoftonline.us",
        ),
        ("lab.z7.dfs.storage.azure.net", "https://lab.z7.blob.storage.azure.net", None),
        ("onelake.dfs.fabric.microsoft.com", "https://onelake.blob.fabric.microsoft.com", None),
    ],
)
def test_an_azure_url_names_its_cloud(host, endpoint, authority):
    found = settings(f"abfss://box@{host}/a.mcap", StorageOptions(azure=AzureOptions(anonymous=True)))
    assert (found.get("endpoint"), found.get("authority_host")) == (endpoint, authority)


def test_an_azure_endpoint_in_io_config_outranks_the_url():
    options = StorageOptions(azure=AzureOptions(endpoint="https://own.invalid", anonymous=True))
    assert settings("abfss://box@lab.dfs.core.chinacloudapi.cn/a", options)["endpoint"] == "https://own.invalid"
