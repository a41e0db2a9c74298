"""The verbs of s3:// on each real server, with boto3 as the witness."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import store_verbs as store
from store_verbs import StoreError, failure

MIB = 1 << 20
ODD_NAMES = [
    "a b",
    "lr=0.1",
    "a+b",
    "100%",
    "%41",
    "why?",
    "#1",
    "a&b",
    "<a>",
    "naïve 模型",
    "'\"*~",
]

every_server = pytest.mark.parametrize("server", ["minio", "seaweedfs", "rclone"], indirect=True)
with_conditions = pytest.mark.parametrize("server", ["minio", "seaweedfs"], indirect=True)


@every_server
def test_libckpt_and_boto3_read_each_others_objects(bucket):
    for size in 0, 1, 300_000, 8 * MIB, 8 * MIB + 1, 24 * MIB:
        data = random.Random(size).randbytes(size)
        store.put(f"{bucket.url}/ours/{size}", data)
        assert bucket.read(f"ours/{size}") == data
        bucket.write(f"theirs/{size}", data)
        assert store.read(f"{bucket.url}/theirs/{size}") == data


@every_server
@pytest.mark.parametrize("size", [0, 1, 200_000])
def test_a_get_gives_as_much_of_the_range_as_there_is(bucket, size):
    data = random.Random(1).randbytes(size)
    bucket.write("file", data)
    version = bucket.server.client.head_object(Bucket=bucket.name, Key="file")["ETag"]
    for offset in 0, 1, 70_000, 199_999, 200_000, 200_001, 2**64 - 1:
        for length in 0, 1, 100_000, 300_000:
            got, entry = store.get(f"{bucket.url}/file", offset, length)
            assert (got, entry.size, entry.version) == (data[offset:][:length], size, version)


@every_server
def test_an_absent_object_is_not_found_and_can_be_removed(bucket):
    url = f"{bucket.url}/run/file"
    store.put(url, b"x")
    for _ in range(2):
        store.remove(url)
        assert failure(store.get, url).status == failure(store.stat, url).status == "not_found"
    assert store.names(f"{bucket.url}/nothing") == []


@every_server
def test_odd_keys_are_written_listed_read_and_removed(bucket):
    for name in ODD_NAMES:
        store.put(f"{bucket.url}/{name}/{name}", name.encode())
    assert bucket.keys() == sorted(f"{name}/{name}" for name in ODD_NAMES)
    assert store.names(bucket.url) == [f"{name}/" for name in sorted(ODD_NAMES)]
    for name in ODD_NAMES:
        assert store.names(f"{bucket.url}/{name}") == [name]
        assert store.read(f"{bucket.url}/{name}/{name}") == name.encode()
        store.remove(f"{bucket.url}/{name}/{name}")
    assert bucket.keys() == []


@every_server
def test_a_listing_has_folders_or_every_depth(bucket):
    for key in "run/a", "run/sub/b", "run/sub/deep/c", "run2/d":
        bucket.write(key, key.encode())
    url = f"{bucket.url}/run"
    assert store.names(url) == ["a", "sub/"]
    assert store.names(url, store.RECURSIVE) == ["a", "sub/b", "sub/deep/c"]
    first = store.entries(url)[0]
    theirs = bucket.server.client.head_object(Bucket=bucket.name, Key="run/a")
    assert (first.size, first.time) == (5, theirs["LastModified"].timestamp())


@with_conditions
def test_a_listing_goes_through_every_page(bucket, proxy):
    names = sorted(f"a+b ={number}" for number in range(1010))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: store.put(f"{bucket.url}/run/{name}", b""), names))
    assert store.names(f"{bucket.url}/run") == names
    assert proxy.operations().count("list") == 2


@with_conditions
def test_a_put_whose_condition_is_not_met_changes_nothing(bucket):
    url = f"{bucket.url}/head"
    store.put(url, b"one", flags=store.IF_ABSENT)
    first = store.stat(url).version
    assert failure(store.put, url, b"two", flags=store.IF_ABSENT).status == "mismatch"
    store.put(url, b"three", version=first)
    for stale in first, "", " ", '"x"\r\nx-amz-acl: public-read':
        assert failure(store.put, url, b"four", version=stale).status == "mismatch"
    assert bucket.read("head") == b"three"


@with_conditions
def test_one_of_many_racing_puts_wins(bucket):
    url = f"{bucket.url}/head"
    store.put(url, b"start")
    version = store.stat(url).version

    def race(number):
        try:
            store.put(url, b"%d" % number, version=version)
        except StoreError as error:
            return error.status
        return "won"

    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(race, range(8)))
    assert sorted(results) == ["mismatch"] * 7 + ["won"]
    assert bucket.read("head") == b"%d" % results.index("won")


@pytest.mark.parametrize("server", ["seaweedfs"], indirect=True)  # MinIO lists none by folder.
def test_unfinished_puts_are_listed_and_removed_without_their_objects(bucket):
    bucket.write("run/a+b <c>", b"whole")
    for key in "run/a+b <c>", "run/deep/d", "run2/e":
        bucket.server.client.create_multipart_upload(Bucket=bucket.name, Key=key)
    url = f"{bucket.url}/run"
    found = store.entries(url, store.UNFINISHED)
    assert [entry.name for entry in found] == ["a+b <c>", "deep/d"]
    assert failure(store.remove, f"{url}/a+b <c>", flags=store.UNFINISHED).status == "invalid"
    for entry in found * 2:
        store.remove(f"{url}/{entry.name}", flags=store.UNFINISHED, version=entry.version)
    assert bucket.unfinished() == ["run2/e"]
    assert bucket.read("run/a+b <c>") == b"whole"


@every_server
def test_a_missing_bucket_never_reads_as_absent_or_empty(bucket):
    url = "s3://no-such-bucket/run"
    for verb in store.get, store.stat, store.names:
        error = failure(verb, url)
        assert error.status == "io" and url in str(error) and "NoSuchBucket" in str(error)


def test_a_bucket_is_no_object(bucket, proxy):
    assert failure(store.get, bucket.url).status == "not_found"
    assert "is a bucket" in str(failure(store.put, bucket.url, b""))
    assert "is a bucket" in str(failure(store.remove, bucket.url))
    assert proxy.requests == []
