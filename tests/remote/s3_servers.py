"""Real servers of S3 on loopback, and the variables that point every client at one."""

import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

ACCESS_KEY = "TESTACCESSKEY0123456"
SECRET_KEY = "dummy/Secret+0123456789abcdefghijklmnopq"
SECONDS_TO_START = 120


def isolate(environment):
    """Leaves no setting that leads to another host."""
    for name in list(environment):
        if name.startswith(("AWS_", "CKPT_STORE_")) or name.lower().endswith("_proxy"):
            del environment[name]
    environment.pop("CKPT_REMOTE", None)
    environment.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ENDPOINT_URL="http://127.0.0.1:1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


def variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@dataclasses.dataclass
class Server:
    endpoint: str
    region: str = "us-east-1"

    def __post_init__(self):
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=self.region,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(
                proxies={},
                retries={"total_max_attempts": 1},
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            ),
        )

    def new_bucket(self):
        name = f"bucket-{os.urandom(6).hex()}"
        self.client.create_bucket(Bucket=name)
        return Bucket(self, name)


@dataclasses.dataclass
class Bucket:
    """A bucket as boto3 sees it, past any proxy."""

    server: Server
    name: str

    @property
    def url(self):
        return f"s3://{self.name}"

    def read(self, key):
        return self.server.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def write(self, key, data):
        self.server.client.put_object(Bucket=self.name, Key=key, Body=data)

    def delete(self, key):
        self.server.client.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix=""):
        paginator = self.server.client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=self.name, Prefix=prefix)
        return sorted(each["Key"] for page in pages for each in page.get("Contents", []))

    def unfinished(self, prefix=""):
        listing = self.server.client.list_multipart_uploads(Bucket=self.name, Prefix=prefix)
        return sorted(each["Key"] for each in listing.get("Uploads", []) if self.owns(each))

    def owns(self, upload):
        """MinIO lists the unfinished uploads of all its buckets."""
        client = self.server.client
        try:
            client.list_parts(Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"])
        except client.exceptions.NoSuchUpload:
            return False
        return True


def is_ready(server):
    # boto3 would pause after a refused connection.
    with contextlib.suppress(OSError, BotoCoreError, ClientError):
        with contextlib.suppress(urllib.error.HTTPError):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.endpoint)
        for _ in range(2):  # SeaweedFS holds up a second bucket for 15 seconds after its start.
            server.new_bucket().write("probe", bytes(4096))
        return True
    return False


@contextlib.contextmanager
def running(server, folder, command, **settings):
    """The server gets none of the caller's settings, and keeps everything in `folder`."""
    log = Path(folder, "log")
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **settings}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + SECONDS_TO_START
        while not is_ready(server):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)
        yield server
    finally:
        process.kill()
        process.wait()


def minio(folder, region=None):
    """With a `region`, it refuses any other."""
    address = f"127.0.0.1:{free_ports(1)[0]}"
    return running(
        Server(f"http://{address}", region or "us-east-1"),
        folder,
        ["minio", "server", "--quiet", "--address", address, "data"],
        MINIO_ROOT_USER=ACCESS_KEY,
        MINIO_ROOT_PASSWORD=SECRET_KEY,
        MINIO_UPDATE="off",
        MINIO_BROWSER="off",
        MINIO_CALLHOME_ENABLE="off",
        MINIO_SITE_REGION=region or "",
    )


def seaweedfs(folder):
    keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin"]}
    Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ["s3", "master", "volume", "filer"]
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = {
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 2000,  # each bucket takes several
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "s3.ip.bind": "127.0.0.1",
        "s3.port.iceberg": 0,
        "s3.config": "s3.json",
        **ports,
    }
    return running(
        Server(f"http://127.0.0.1:{ports['s3.port']}"),
        folder,
        ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())],
    )


def rclone(folder):
    """It ignores conditions, and answers a range with status 200."""
    address = f"127.0.0.1:{free_ports(1)[0]}"
    Path(folder, "data").mkdir()
    options = ["--addr", address, "--auth-key", f"{ACCESS_KEY},{SECRET_KEY}"]
    return running(Server(f"http://{address}"), folder, ["rclone", "serve", "s3", *options, "data"])


@dataclasses.dataclass
class Certificate:
    """It has signed itself, so `path` also serves as AWS_CA_BUNDLE."""

    path: Path
    key: Path

    @classmethod
    def make(cls, folder, name="IP:127.0.0.1"):
        made = cls(Path(folder, "certificate.pem"), Path(folder, "key.pem"))
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        names = ["-subj", "/CN=libckpt tests", "-addext", f"subjectAltName={name}"]
        files = ["-out", made.path, "-keyout", made.key]
        subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
        return made
