"""Keys, signatures, regions, endpoints and certificates, right and wrong."""

import errno
import importlib
import os

import libckpt._stores
import pytest
import s3_proxy as faults
import store_verbs as store
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from s3_servers import ACCESS_KEY, SECRET_KEY, Certificate, free_ports, variables
from store_verbs import failure

KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"


@pytest.fixture(autouse=True)
def no_callback():
    """Python's package sets one for the whole process, which other files' tests rely on."""
    store.library.ckpt_s3_set_keys(None, None)
    yield
    importlib.reload(libckpt._stores)


@pytest.fixture
def url(bucket):
    bucket.write("file", b"data")
    return f"{bucket.url}/file"


@pytest.fixture
def no_keys(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def aws(no_keys, monkeypatch, tmp_path):
    """The folder ~/.aws."""
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


def refused_at_once(verb, *arguments):
    error = failure(verb, *arguments)
    assert error.status == "io" and "tried" not in str(error) and SECRET_KEY not in str(error)
    return str(error)


@pytest.mark.parametrize("secret", [SECRET_KEY, "long" * 40])
def test_signatures_are_those_of_botocore(bucket, proxy, monkeypatch, secret):
    credentials = Credentials(ACCESS_KEY, secret, "to/ken+=")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    monkeypatch.setenv("AWS_SESSION_TOKEN", credentials.token)
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    bodies = []

    def refuse(exchange):
        bodies.append(exchange.body)
        faults.denied(exchange)

    proxy.inject(refuse, times=None)
    url = f"{bucket.url}/lr=0.1/a b+%?#&<~é"
    for size in [*range(50, 70), 0, 119, 120, 1000]:
        failure(store.put, url, os.urandom(size), version='"v"')
    failure(store.put, url, bytes(9 << 20))
    failure(store.get, url, 3, 4)
    failure(store.names, url)
    failure(store.names, url, store.UNFINISHED)
    failure(store.remove, url, flags=store.UNFINISHED, version="i/d+=")

    signer = S3SigV4Auth(credentials, "s3", "eu-west-3")
    for sent, body in zip(proxy.requests, bodies, strict=True):
        unsigned = "authorization", "accept", "content-length", "x-amz-content-sha256"
        headers = {name: value for name, value in sent.headers.items() if name not in unsigned}
        request = AWSRequest(sent.method, proxy.endpoint + sent.target, headers, body)
        request.context["timestamp"] = headers["x-amz-date"]
        request.headers["x-amz-content-sha256"] = signer.payload(request)
        statement = signer.string_to_sign(request, signer.canonical_request(request))
        assert sent.headers["authorization"].endswith("=" + signer.signature(statement, request))


@pytest.mark.parametrize("server", ["minio", "seaweedfs", "rclone"], indirect=True)
@pytest.mark.parametrize(
    ("variable", "advice"),
    [("AWS_ACCESS_KEY_ID", "the access key"), ("AWS_SECRET_ACCESS_KEY", "the secret key")],
)
def test_a_wrong_key_is_named(url, monkeypatch, variable, advice):
    monkeypatch.setenv(variable, "mistyped")
    for verb, *data in [store.stat], [store.names], [store.remove], [store.put, b"new"]:
        assert advice in refused_at_once(verb, url, *data)
    # The server may hang up before it has read so much.
    assert advice in str(failure(store.put, url, bytes(8 << 20)))
    assert failure(store.get, url).os_error == errno.EACCES


def test_without_keys_nothing_is_sent(url, proxy, no_keys, monkeypatch):
    assert "no keys for S3" in refused_at_once(store.get, url)
    with store.keys_from(lambda refused: ("", "", "")):
        assert "no keys for S3" in refused_at_once(store.get, url)
    with store.keys_from(lambda refused: store.NOT_FOUND):
        assert "the vault is sealed" in refused_at_once(store.get, url)
    with store.keys_from(lambda refused: (ACCESS_KEY, SECRET_KEY, "a\r\nx-amz-acl: private")):
        assert "line break" in refused_at_once(store.get, url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    assert "AWS_SECRET_ACCESS_KEY is not" in refused_at_once(store.get, url)
    assert proxy.requests == []


@pytest.mark.parametrize("word", ["1", "YES"])
def test_a_public_bucket_is_read_without_keys(bucket, url, proxy, no_keys, monkeypatch, word):
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", word)
    assert "AWS_NO_SIGN_REQUEST is set" in refused_at_once(store.get, url)
    policy = """{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*",
        "Action": "s3:GetObject", "Resource": "arn:aws:s3:::%s/*"}]}"""
    bucket.server.client.put_bucket_policy(Bucket=bucket.name, Policy=policy % bucket.name)
    assert store.read(url) == b"data"
    assert not any("authorization" in request.headers for request in proxy.requests)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AWS_ACCESS_KEY_ID", "hunter2\r\nx-amz-acl: private"),
        ("AWS_SESSION_TOKEN", "hunter2\nx-amz-acl: private"),
        ("AWS_SESSION_TOKEN", "hunter2" * 2000),
        ("AWS_REGION", "a/b"),
        ("AWS_ENDPOINT_URL_S3", "127.0.0.1:1"),
        ("AWS_ENDPOINT_URL_S3", "file:///tmp"),
        ("AWS_ENDPOINT_URL_S3", "http://"),
        ("AWS_ENDPOINT_URL_S3", "http://me:hunter2@127.0.0.1:1"),
        ("AWS_PROFILE", "absent"),
    ],
    ids=lambda value: value[:24],
)
def test_a_variable_that_makes_no_sense_is_named(url, proxy, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    message = refused_at_once(store.get, url)
    assert variable in message and "hunter2" not in message and proxy.requests == []


def test_variables_are_read_at_each_request_and_trimmed(url, proxy, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY + "\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.endpoint + "/")
    for variable, region in ("AWS_DEFAULT_REGION", "one"), ("AWS_REGION", "two"):
        monkeypatch.setenv(variable, region)
        assert store.get(url)[0] == b"data"
        assert f"/{region}/s3/" in proxy.requests[-1].headers["authorization"]


def test_a_profile_is_read_as_people_save_it(url, proxy, aws, monkeypatch):
    credentials = f"\ufeff[ lab ] ; ours\n# rotated\n{KEYS}\n[default]\naws_access_key_id=other\n"
    (aws / "credentials").write_bytes(credentials.replace("\n", "\r\n").encode())
    (aws / "config").write_text("[profile lab]\nRegion=north # cheap\nec2 =\n  region = south\n")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert store.get(url)[0] == b"data"
    assert "/north/s3/" in proxy.requests[0].headers["authorization"]


def test_keys_come_from_the_variables_then_the_profile_then_the_callback(url, aws, monkeypatch):
    with store.keys_from(lambda refused: (ACCESS_KEY, SECRET_KEY, "")):
        assert store.read(url) == b"data"
        (aws / "config").write_text("[default]\n" + KEYS.replace(SECRET_KEY, "wrong"))
        assert "from the AWS profile" in refused_at_once(store.get, url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        assert store.read(url) == b"data"


def test_only_the_callback_serves_a_role(url, aws):
    (aws / "credentials").write_text("[default]\n" + KEYS.replace(SECRET_KEY, "the source's"))
    (aws / "config").write_text("[default]\nrole_arn = arn:aws:iam::1:role/a\n")
    assert "role_arn" in refused_at_once(store.get, url)
    with store.keys_from(lambda refused: (ACCESS_KEY, SECRET_KEY, "")):
        assert store.read(url) == b"data"


def test_expired_keys_are_renewed_once_even_within_a_put(bucket, url, proxy, no_keys):
    asked = []
    with store.keys_from(lambda refused: asked.append(refused) or (ACCESS_KEY, SECRET_KEY, "")):
        proxy.inject(faults.expired, "part")
        store.put(url, bytes(9 << 20))
        assert sorted(asked) == [0, 0, 0, 0, 1] and len(bucket.read("file")) == 9 << 20
        proxy.inject(faults.expired, times=None)
        assert "renew the keys" in refused_at_once(store.get, url)
        assert asked[5:] == [0, 1]


def test_the_buckets_region_is_followed_unless_another_is_set(start_server, monkeypatch):
    bucket = start_server("minio", region="eu-north-1").new_bucket()
    with faults.Proxy(bucket.server.endpoint) as proxy:
        for name, value in variables(proxy.endpoint).items():
            monkeypatch.setenv(name, value)
        store.put(f"{bucket.url}/a", b"data")
        assert store.get(f"{bucket.url}/a")[0] == b"data"
        assert [request.status for request in proxy.requests] == [400, 200, 206]
        monkeypatch.setenv("AWS_REGION", "us-west-2")
        assert "set AWS_REGION=eu-north-1" in refused_at_once(store.get, f"{bucket.url}/a")


def test_a_redirect_to_a_region_is_followed_once(url, proxy):
    for region in "eu-west-1", "eu-west-2", "not/a.region":
        proxy.inject(faults.error(301, "PermanentRedirect", "", {"x-amz-bucket-region": region}))
    assert "eu-west-2" in refused_at_once(store.get, url)
    assert "PermanentRedirect" in refused_at_once(store.get, url)
    regions = [request.headers["authorization"].split("/")[2] for request in proxy.requests]
    assert regions == ["us-east-1", "eu-west-1", "eu-west-1"]


def test_an_endpoint_that_never_answered_gets_one_more_try(url, proxy, monkeypatch):
    # Loopback in another spelling, since a server of an earlier test may have had this port.
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint.replace("127.0.0.1", "127.1"))
    proxy.inject(faults.lose_request, times=None)
    assert "AWS_ENDPOINT_URL" in refused_at_once(store.get, url)
    assert len(proxy.requests) == 2
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.1:{free_ports(1)[0]}")
    assert "Connection refused" in refused_at_once(store.get, url)


def test_tls_needs_a_trusted_certificate(url, tls_proxy, certificate, aws, monkeypatch):
    (aws / "config").write_text(f"[default]\n{KEYS}")
    assert store.read(url) == b"data"
    monkeypatch.setenv("AWS_CA_BUNDLE", str(aws / "absent.pem"))
    assert "absent.pem" in refused_at_once(store.get, url)
    monkeypatch.delenv("AWS_CA_BUNDLE")
    assert "certificate that is not trusted" in refused_at_once(store.get, url)
    (aws / "config").write_text(f"[default]\n{KEYS}ca_bundle = {certificate.path}\n")
    store.put(url, bytes(20 << 20))
    assert store.read(url) == bytes(20 << 20)


def test_a_certificate_for_another_name_is_refused(bucket, url, monkeypatch, tmp_path):
    other = Certificate.make(tmp_path, "DNS:other.invalid")
    with faults.Proxy(bucket.server.endpoint, certificate=other) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(other.path))
        assert "certificate" in refused_at_once(store.get, url)
        assert proxy.requests == []
