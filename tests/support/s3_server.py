"""A real S3 server on loopback: SeaweedFS where `weed` is on the PATH, and moto otherwise.

    s3 = shared_s3()                       # one for the whole process; or `with S3Server() as s3`
    bucket = s3.new_bucket(folder)         # "s3://bucket-…", holding a copy of the folder if one is given
    dm.read(bucket, io_config=s3.io_config())
    s3.contents(bucket)                    # {key: bytes}, read by boto3

To count or break its requests, put `WebServer(upstream=s3.url)` in front, and use that server's `io_config()`.
"""

import atexit
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from urllib.request import urlopen
from uuid import uuid4

KEY_ID = "TESTKEYID4LOOPBACK"
SECRET = "test-secret-for-loopback-only"
_SERVING = {"seaweedfs": [b"added volume server", b"Start Seaweed S3 API Server"], "moto": [b"Running on"]}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3Server:
    def __init__(self, kind=None):
        self.kind = kind or ("seaweedfs" if shutil.which("weed") else "moto")

    def __enter__(self):
        import boto3
        from botocore.config import Config

        self._folder = Path(tempfile.mkdtemp(prefix="s3-"))
        port, *others = free_ports(8)
        self.url = f"http://127.0.0.1:{port}"
        moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        command = self._seaweedfs(port, others) if self.kind == "seaweedfs" else moto
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=Config(signature_version="s3v4", retries={"total_max_attempts": 1}),
        )
        try:
            self._wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _seaweedfs(self, port, others):
        identity = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
        self._master_port = others[1]
        return [
            *("weed", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.config=s3.json"),
            *("-master.telemetry=false", "-s3.port.iceberg=0", "-master.peers=none"),
            *("-volume.max=5000", "-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"-{name}={number}" for name, number in zip(names, [port, *others], strict=True)),
        ]

    def _wait(self):
        """Reads the log until it says that S3 is served. The rest is dropped, or the pipe would fill."""
        log = b""
        for line in self._process.stdout:
            log += line
            if all(mark in log for mark in _SERVING[self.kind]):
                threading.Thread(target=deque, args=(self._process.stdout, 0), daemon=True).start()
                return
        raise RuntimeError(f"{self.kind} did not start:\n{log[-3000:].decode(errors='replace')}")

    def new_bucket(self, folder=None):
        name = f"bucket-{uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        if self.kind == "seaweedfs":
            # One volume, made now, where the first upload would wait for seven.
            urlopen(f"http://127.0.0.1:{self._master_port}/vol/grow?collection={name}&count=1", timeout=60).close()
        for path in Path(folder).rglob("*") if folder else ():
            if path.is_file():
                self.put(f"s3://{name}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return f"s3://{name}"

    def put(self, url, data):
        self.client.put_object(**_address(url), Body=data)

    def contents(self, url):
        """Every object below a URL, by its name relative to that."""
        bucket, key = _address(url).values()
        prefix = f"{key.rstrip('/')}/" if key else ""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {
            item["Key"].removeprefix(prefix): self.client.get_object(Bucket=bucket, Key=item["Key"])["Body"].read()
            for page in pages
            for item in page.get("Contents", ())
        }

    def presign(self, url):
        return self.client.generate_presigned_url("get_object", _address(url))

    def io_config(self, **s3):
        from daft.io import IOConfig, S3Config

        return IOConfig(s3=S3Config(**{"endpoint_url": self.url, "key_id": KEY_ID, "access_key": SECRET, **s3}))

    def environment(self):
        """The variables that lead a command to this server."""
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}


def _address(url):
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


@cache
def shared_s3():
    """One server for all the tests of a process, stopped when it ends."""
    server = S3Server().__enter__()
    atexit.register(server.__exit__)
    return server
