"""Large puts, which go as parts."""

import random
import threading
import time

import pytest
import s3_proxy as faults
import store_verbs as store
from store_verbs import failure

MIB = 1 << 20
DATA = random.Random(0).randbytes(17 * MIB)


def test_parts_are_equal_and_the_source_is_read_in_order_on_the_callers_thread(bucket, proxy):
    reads = []
    store.put(
        f"{bucket.url}/lr=0.1 +é",
        DATA,
        on_read=lambda offset, length: reads.append((offset, length, threading.get_ident())),
    )
    sizes = [4, 4, 4, 4, 1]
    assert reads == [(4 * MIB * i, n * MIB, threading.get_ident()) for i, n in enumerate(sizes)]
    parts = {r.query["partNumber"]: r.bytes_up for r in proxy.requests if r.operation == "part"}
    assert parts == {"1": 8 * MIB, "2": 8 * MIB, "3": MIB}
    assert bucket.read("lr=0.1 +é") == DATA


def test_twelve_parts_and_no_more_are_held_at_once(bucket, proxy):
    offsets, looks = [], []

    def stop():
        looks.append(proxy.operations().count("part"))
        return looks.count(12) > 5

    proxy.inject(faults.stall, "part", times=None)
    options = {"stop": stop, "on_read": lambda offset, _: offsets.append(offset)}
    assert failure(store.put, f"{bucket.url}/a", bytes(200 * MIB), **options).status == "cancelled"
    assert max(offsets) == 92 * MIB
    assert proxy.operations() == ["begin", *["part"] * 12, "abort"]


def test_a_conditional_put_is_one_request(bucket, proxy):
    store.put(f"{bucket.url}/a", DATA, flags=store.IF_ABSENT)
    assert proxy.operations() == ["put"] and bucket.read("a") == DATA


@pytest.mark.parametrize("fault", [faults.slow_down, faults.error_in_200, faults.lose_request])
def test_only_the_request_that_failed_is_sent_again(bucket, proxy, fault):
    store.names(bucket.url)
    for operation in "begin", "part", "complete":
        proxy.inject(fault, operation)
    store.put(f"{bucket.url}/a", DATA)
    assert proxy.operations()[1:] == ["begin"] * 2 + ["part"] * 4 + ["complete"] * 2
    assert bucket.read("a") == DATA


@pytest.mark.parametrize("server", ["minio", "seaweedfs", "rclone"], indirect=True)
@pytest.mark.parametrize("fault", [faults.lose_reply, faults.cut_body])
def test_a_lost_reply_to_the_completion_costs_no_second_upload(bucket, proxy, fault):
    rule = proxy.inject(fault, "complete")
    store.put(f"{bucket.url}/a", DATA)
    assert rule.hits == 1 and proxy.operations().count("part") == 3
    assert bucket.read("a") == DATA


def test_an_older_object_is_not_taken_for_an_upload_that_vanished(bucket, proxy):
    store.put(f"{bucket.url}/a", bytes(len(DATA)))
    proxy.inject(faults.error(404, "NoSuchUpload"), "complete")
    store.put(f"{bucket.url}/a", DATA)
    assert bucket.read("a") == DATA


@pytest.mark.parametrize("size", [5 * MIB, 17 * MIB])
@pytest.mark.parametrize("status", ["damaged", "cancelled"])
def test_a_put_that_ends_at_its_last_byte_leaves_the_old_object(bucket, proxy, size, status):
    bucket.write("a", b"old")
    at_end = threading.Event()

    def on_read(offset, length):
        if offset + length == size:
            # MinIO keeps a part that comes after the abort.
            while size > 8 * MIB and [r.status for r in proxy.requests] != [200] * 3:
                time.sleep(0.01)
            at_end.set()
            return store.DAMAGED if status == "damaged" else 0

    error = failure(store.put, f"{bucket.url}/a", DATA[:size], on_read=on_read, stop=at_end.is_set)
    assert error.status == status
    assert not {"put", "complete"} & set(proxy.operations())
    assert bucket.read("a") == b"old" and bucket.unfinished("a") == []


def test_a_refused_part_ends_the_others_and_aborts_the_upload(bucket, proxy):
    proxy.inject(faults.stall, "part", times=2)
    proxy.inject(faults.denied, "part")
    assert "AccessDenied" in str(failure(store.put, f"{bucket.url}/a", DATA))
    assert proxy.operations() == ["begin", "part", "part", "part", "abort"]
    assert bucket.keys() == bucket.unfinished("a") == []


def test_a_stalled_abort_does_not_hold_up_a_cancel(bucket, proxy, monkeypatch):
    monkeypatch.setenv("CKPT_STORE_TIMEOUT", "100000")
    proxy.inject(faults.stall, "part abort", times=None)
    error = failure(store.put, f"{bucket.url}/a", DATA, stop=proxy.stalled.is_set)
    assert error.status == "cancelled" and bucket.unfinished("a") == ["a"]


def test_unfinished_puts_are_listed_page_by_page(bucket, proxy):
    page = """<ListMultipartUploadsResult><IsTruncated>%s</IsTruncated>
        <NextKeyMarker>run/a&amp;b</NextKeyMarker><NextUploadIdMarker>i+1</NextUploadIdMarker>
        <Upload><Key>run/a&amp;b</Key><UploadId>%s</UploadId>
        <Initiated>2001-09-09T01:46:40.000Z</Initiated></Upload></ListMultipartUploadsResult>"""
    for values in ("true", "i+1"), ("false", "i+2"):
        proxy.inject(faults.answer(200, (page % values).encode()), "uploads")
    found = store.entries(f"{bucket.url}/run", store.UNFINISHED)
    assert [(e.name, e.version, e.time) for e in found] == [("a&b", f"i+{n}", 1e9) for n in (1, 2)]
    markers = {"key-marker": "run/a&b", "upload-id-marker": "i+1"}
    assert proxy.requests[1].query == {"prefix": "run/", "uploads": "", **markers}
