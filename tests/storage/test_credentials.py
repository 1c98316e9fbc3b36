import json
import pickle
import re
import shutil
import ssl
import subprocess
from base64 import urlsafe_b64decode
from datetime import UTC, datetime, timedelta

import daft
import pytest
from daft.io import AzureConfig, GCSConfig, HTTPConfig, HuggingFaceConfig, IOConfig, S3Config, S3Credentials

from daft_mcap.io_config import storage_options
from daft_mcap.storage import StorageOptions, UnavailableError, open_file
from daft_mcap.storage.options import AzureOptions, GcsOptions, HttpOptions, HubOptions, RetryPolicy
from tests.support.listing import list_files
from tests.support.web_server import WebServer, first


@pytest.fixture
def server(folder):
    with WebServer(folder.parent) as server:
        yield server


def read(server, **settings):
    options = storage_options(IOConfig(s3=S3Config(**{"endpoint_url": server.url, "num_tries": 2, **settings})))
    open_file("s3://fleet/a.mcap", pickle.loads(pickle.dumps(options))).read(0, 1)
    return server.requests[-1].headers


def signer(headers):
    """The key id and region that a request was signed with."""
    return re.search(r"Credential=(\w+)/\d+/([\w-]+)/", headers["Authorization"]).groups()


def test_every_setting_of_an_io_config_arrives():
    options = storage_options(
        IOConfig(
            gcs=GCSConfig(credentials="{}", token="g", num_tries=2),
            azure=AzureConfig("lab", "k", endpoint_url="127.0.0.1:1/", use_ssl=False),
            http=HTTPConfig(bearer_token="é", retry_initial_backoff_ms=5, connect_timeout_ms=60, read_timeout_ms=700),
            hf=HuggingFaceConfig(token="h"),
            disable_suffix_range=True,
        )
    )
    assert options == StorageOptions(
        gcs=GcsOptions("{}", "g", retry_policy=RetryPolicy(tries=2)),
        azure=AzureOptions("lab", "http://127.0.0.1:1", "k"),
        http=HttpOptions("é", RetryPolicy(first_backoff_s=0.005, connect_timeout_s=0.06, read_timeout_s=0.7)),
        hub=HubOptions("h"),
        suffix_ranges=False,
    )
    assert storage_options(IOConfig(http=HTTPConfig(num_tries=3))).http == HttpOptions(None, RetryPolicy(tries=3))


@pytest.mark.parametrize("token", ["", "marker", "a b = 1\nMax retries = 9", "x" * 4000])
def test_any_bearer_token_arrives_whole(token):
    assert storage_options(IOConfig(http=HTTPConfig(bearer_token=token))).http == HttpOptions(token)


def test_none_is_dafts_default(server):
    assert storage_options(None) == StorageOptions()
    with daft.planning_config_ctx(default_io_config=server.io_config()):
        assert storage_options(None) == storage_options(server.io_config()) != StorageOptions()


def test_a_wrong_type_is_refused_without_showing_it():
    with pytest.raises(TypeError, match=r"^io_config must be a daft.io.IOConfig or None, not a dict.$"):
        storage_options({"secret": "hidden"})


def test_the_environment_serves_where_io_config_is_silent(server, monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "ENV", "SECRET_ACCESS_KEY": "s", "SESSION_TOKEN": "t"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-2")
    headers = read(server)
    assert (signer(headers), headers["x-amz-security-token"]) == (("ENV", "eu-west-2"), "t")
    headers = read(server, key_id="GIVEN", access_key="s", region_name="us-west-1")
    assert (signer(headers), headers["x-amz-security-token"]) == (("GIVEN", "us-west-1"), None)
    assert "Authorization" not in read(server, anonymous=True)


def test_profiles_are_read(server, tmp_path):
    keys = "[{}]\naws_access_key_id={}\naws_secret_access_key=s\n"
    (tmp_path / "aws-credentials").write_text(keys.format("default", "USUAL") + keys.format("lab", "LAB"))
    (tmp_path / "aws-config").write_text("[profile lab]\nregion=eu-north-1\n")
    assert signer(read(server)) == ("USUAL", "us-east-1")
    assert signer(read(server, profile_name="lab")) == ("LAB", "eu-north-1")
    with pytest.raises(UnavailableError, match="ProfileNotFound"):
        read(server, profile_name="nope")


def test_with_no_credentials_a_public_bucket_reads_and_a_private_one_says_why_not(server):
    assert "Authorization" not in read(server)
    server.fault = lambda request: 403
    with pytest.raises(UnavailableError, match="no credentials were found"):
        read(server)


def test_a_provider_is_asked_again_when_its_keys_expire(server, tmp_path):
    (current := tmp_path / "key").write_text("OLD")

    def provider():
        return S3Credentials(current.read_text(), "s", expiry=datetime.now(UTC) - timedelta(seconds=1))

    assert signer(read(server, credentials_provider=provider))[0] == "OLD"
    current.write_text("NEW")
    assert signer(read(server, credentials_provider=provider))[0] == "NEW"
    current.unlink()
    with pytest.raises(UnavailableError, match=r"credentials provider failed: FileNotFoundError"):
        read(server, credentials_provider=provider)


@pytest.mark.parametrize("work", ["read", "list"])
def test_a_refresh_that_fails_once_is_tried_again(server, tmp_path, content, work):
    (outage := tmp_path / "outage").touch()

    def provider():
        if outage.exists():
            outage.unlink()
            raise ConnectionError
        return S3Credentials("NEW", "s")

    options = storage_options(IOConfig(s3=S3Config(endpoint_url=server.url, credentials_provider=provider)))
    file = open_file("s3://fleet/a.mcap", options) if work == "read" else list_files("s3://fleet/", options)[0]
    assert (file.read(0, 4), outage.exists()) == (content[:4], False)


def test_a_credential_process_that_fails_once_is_run_again(server, tmp_path):
    keys = json.dumps({"Version": 1, "AccessKeyId": "PROCESS", "SecretAccessKey": "s"})
    (script := tmp_path / "keys.sh").write_text(f"mkdir {tmp_path}/ran 2>/dev/null && exit 1; echo '{keys}'")
    (tmp_path / "aws-config").write_text(f"[default]\ncredential_process = sh {script}\n")
    assert signer(read(server))[0] == "PROCESS"


def test_a_token_that_has_expired_is_read_again_from_its_file(server, tmp_path):
    keys = "[default]\naws_access_key_id={}\naws_secret_access_key=s\n"
    (tmp_path / "aws-credentials").write_text(keys.format("OLD"))
    assert signer(read(server))[0] == "OLD"
    (tmp_path / "aws-credentials").write_text(keys.format("NEW"))
    answer, expired = server.answer, (400, {}, b"<Error><Code>ExpiredToken</Code></Error>")
    server.answer = lambda request: expired if signer(request.headers)[0] == "OLD" else answer(request)
    assert signer(read(server))[0] == "NEW"


@pytest.mark.parametrize("status", [404, 503])
def test_a_sign_in_service_that_fails_once_is_asked_again(server, content, monkeypatch, status):
    with WebServer(fault=first(status)) as login:
        login.answer = lambda _: (200, {}, b'{"access_token": "signed-in", "expires_in": 3600}')
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", login.url)
        azure = AzureOptions("lab", server.url, tenant_id="t", client_id="c", client_secret="s")
        assert open_file("az://fleet/a.mcap", StorageOptions(azure=azure)).read(0, 4) == content[:4]
    assert (len(login.requests), server.requests[0].headers["Authorization"]) == (2, "Bearer signed-in")


def test_a_bucket_in_another_region_is_found(server):
    answer = server.answer

    def regional(request):
        at_home = "/ap-south-1/" in request.headers.get("Authorization", "")
        return answer(request) if at_home else (301, {"x-amz-bucket-region": "ap-south-1"}, b"")

    server.answer = regional
    assert signer(read(server, key_id="K", access_key="s")) == ("K", "ap-south-1")


def test_requester_pays_is_declared(server):
    assert read(server, key_id="K", access_key="s", requester_pays=True)["x-amz-request-payer"] == "requester"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """The files of a certificate for 127.0.0.1 that signs itself, and of its key."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    files = [tmp_path_factory.mktemp("tls") / "file.pem" for _ in range(2)]
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    options = ["-addext", "basicConstraints=CA:FALSE", "-out", files[0], "-keyout", files[1]]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return files


@pytest.mark.parametrize("scheme", ["s3", "https"])
@pytest.mark.parametrize("trusted", [False, True])
def test_a_certificate_must_be_trusted(folder, content, certificate, monkeypatch, scheme, trusted):
    server, context = WebServer(folder.parent), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    server.socket, server.url = context.wrap_socket(server.socket, True), server.url.replace("http:", "https:")
    if trusted:
        monkeypatch.setenv("AWS_CA_BUNDLE" if scheme == "s3" else "SSL_CERT_FILE", str(certificate[0]))
    file = open_file(f"{'s3:/' if scheme == 's3' else server.url}/fleet/a.mcap", storage_options(server.io_config()))
    with server:
        if trusted:
            assert file.read(0, 4) == content[:4]
        else:
            with pytest.raises(UnavailableError, match="certificate is not trusted"):
                file.read(0, 4)


def test_a_google_service_account_signs_its_own_token(server, certificate, monkeypatch):
    monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
    account = {"type": "service_account", "private_key": certificate[1].read_text(), "private_key_id": "1"}
    config = GCSConfig(credentials=json.dumps({**account, "client_email": "robot@example.invalid"}), num_tries=2)
    open_file("gs://fleet/a.mcap", storage_options(IOConfig(gcs=config))).read(0, 1)
    claims = server.requests[0].headers["Authorization"].split(".")[1]
    assert json.loads(urlsafe_b64decode(claims + "=="))["iss"] == "robot@example.invalid"
