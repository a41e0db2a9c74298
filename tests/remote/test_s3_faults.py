"""What s3:// makes of a server or a network that misbehaves."""

import errno
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import s3_proxy as faults
import store_verbs as store
from s3_servers import ACCESS_KEY, SECRET_KEY
from store_verbs import failure

DATA = random.Random(0).randbytes(300_000)


def cut_without_length(exchange):
    reply = exchange.forward()
    reply.headers["content-length"] = None
    exchange.send(reply, only=len(reply.body) // 2)
    exchange.hang_up()


PASSING = {
    "503": faults.slow_down,
    "bare 502": faults.answer(502, b"<html>Bad Gateway"),
    "429": faults.answer(429),
    "409": faults.error(409, "ConditionalRequestConflict"),
    "400 timeout": faults.error(400, "RequestTimeout"),
    "200 with an error": faults.error_in_200,
    "lost request": faults.lose_request,
    "lost reply": faults.lose_reply,
}


@pytest.fixture
def url(bucket, proxy):
    """An object, of a server that has answered."""
    store.put(f"{bucket.url}/run/file", DATA)
    proxy.requests.clear()
    return f"{bucket.url}/run/file"


def each_verb(url):
    yield lambda: store.get(url)
    yield lambda: store.stat(url)
    yield lambda: store.names(url)
    yield lambda: store.put(url, b"new")
    yield lambda: store.put(url, bytes(9 << 20))
    yield lambda: store.remove(url)


@pytest.mark.parametrize("fault", PASSING)
def test_every_verb_outlasts_a_passing_fault(bucket, proxy, url, fault):
    # Twice, since libcurl itself tries again when a kept connection is closed.
    verbs = "put", "get", "list", "remove"
    rules = [proxy.inject(PASSING[fault], verb, times=1 + ("lost" in fault)) for verb in verbs]
    store.put(url, DATA[::-1])
    assert store.get(url, 5, 1000)[0] == DATA[::-1][5:1005]
    assert store.names(bucket.url, store.RECURSIVE) == ["run/file"]
    store.remove(url)
    assert bucket.keys() == [] and all(rule.hits == rule.times for rule in rules)


@pytest.mark.parametrize(
    "fault", [faults.cut_body, cut_without_length, faults.stall, faults.stall_in_body]
)
def test_a_reply_that_breaks_off_is_asked_for_again(bucket, proxy, url, fault, monkeypatch):
    monkeypatch.setenv("CKPT_STORE_TIMEOUT", "1")
    rules = proxy.inject(fault, "get"), proxy.inject(fault, "list")
    assert store.get(url, length=len(DATA))[0] == DATA
    assert store.names(bucket.url) == ["run/"]
    assert [rule.hits for rule in rules] == [1, 1]


def test_a_lasting_fault_ends_in_an_error_that_names_it(proxy, url, monkeypatch):
    monkeypatch.setenv("CKPT_STORE_ATTEMPTS", "2")
    proxy.inject(faults.slow_down, times=None)
    for verb in each_verb(url):
        error = failure(verb)
        assert error.status == "io" and "503 (SlowDown" in str(error) and url in str(error)
    assert len(proxy.requests) == 6 * 2


def test_a_server_that_has_answered_is_waited_for(proxy, url, monkeypatch):
    monkeypatch.setenv("CKPT_STORE_ATTEMPTS", "3")
    proxy.__exit__()
    assert "(tried 3 times)" in str(failure(store.get, url))


@pytest.mark.parametrize(
    "fault",
    [
        faults.answer(404),
        faults.answer(404, b"<html><body>NoSuchKey</body></html>"),
        faults.answer(200, b"<html><body>It works!</body></html>"),
        faults.answer(200, b"welcome"),
        faults.answer(302, headers={"location": "/login"}),
    ],
)
def test_a_web_server_is_not_taken_for_an_empty_bucket(proxy, url, fault):
    proxy.inject(fault, times=None)
    for verb in each_verb(url):
        error = failure(verb)
        assert error.status == "io" and "AWS_ENDPOINT_URL" in str(error)
    assert len(proxy.requests) == 6


@pytest.mark.parametrize(
    "fault",
    [
        faults.answer(200),
        faults.answer(200, b"<ListAllMyBucketsResult/>"),
        faults.answer(200, b"<ListBucketResult/>"),
        faults.answer(200, b" " * (17 << 20)),
        faults.error(404, "NoSuchKey"),
        faults.edited(b"</ListBucketResult>", b""),
        faults.edited(b"<IsTruncated>false", b"<IsTruncated>true"),
        faults.edited(b"<Key>run", b"<Key>other"),
        faults.edited(b"<Size>", b"<Size>-"),
    ],
)
def test_a_listing_that_makes_no_sense_is_an_error(bucket, proxy, url, fault):
    proxy.inject(fault, "list")
    assert failure(store.names, f"{bucket.url}/run").status == "io"


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_server_that_ignores_the_range_still_gives_the_right_bytes(proxy, url, is_chunked):
    def send_it_all(exchange):
        reply = faults.Reply(200, DATA, {"etag": '"v"'})
        if is_chunked:
            reply.headers |= {"content-length": None, "transfer-encoding": "chunked"}
            reply.body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(DATA), DATA)
        exchange.send(reply)

    proxy.inject(send_it_all, "get", times=None)
    for offset, length in (0, 0), (0, 10), (100_001, 50), (299_990, 50), (400_000, 1):
        got, entry = store.get(url, offset, length)
        assert (got, entry.size) == (DATA[offset:][:length], len(DATA))


@pytest.mark.parametrize(
    "sent", ["bytes 11-20/300000", "bytes 5-14/300000", "bytes */300000", None]
)
def test_another_range_than_was_asked_for_is_an_error(proxy, url, sent, monkeypatch):
    monkeypatch.setenv("CKPT_STORE_ATTEMPTS", "1")
    proxy.inject(faults.answer(206, bytes(10), {"etag": '"v"', "content-range": sent}))
    assert failure(store.get, url, 10, 10).status == "io"


def test_the_answers_to_a_condition_are_told_apart(proxy, url):
    for status, code, expected in [
        (412, "PreconditionFailed", "mismatch"),
        (404, "NoSuchKey", "mismatch"),
        (501, "NotImplemented", "invalid"),
        (404, "NoSuchBucket", "io"),
    ]:
        proxy.inject(faults.error(status, code))
        assert failure(store.put, url, b"", version='"v"').status == expected
    assert len(proxy.requests) == 4


def test_a_conditional_put_whose_reply_is_lost_lands_once(bucket, proxy, url):
    version = store.stat(url).version
    proxy.inject(faults.lose_reply, "put")
    assert failure(store.put, url, b"new", version=version).status == "mismatch"
    assert bucket.read("run/file") == b"new"


def test_a_wrong_clock_is_named(proxy, url):
    proxy.inject(faults.error(403, "RequestTimeTooSkewed"))
    assert "clock" in str(failure(store.get, url))


def test_the_servers_words_are_short_plain_and_hold_no_key(proxy, url, monkeypatch):
    token = "Token" + random.Random(0).randbytes(300).hex()
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    words = f"no&#27;[2J\n\u202e %s {ACCESS_KEY} {SECRET_KEY} {token[100:140]} {token}"
    proxy.inject(faults.error(403, "AccessDenied", words))
    error = failure(store.get, url)
    message = str(error)
    assert error.os_error == errno.EACCES and "AccessDenied: no?[2J" in message
    assert message.isascii() and message.isprintable() and len(message) < 600
    for secret in ACCESS_KEY, SECRET_KEY, token:
        assert not any(secret[at : at + 8] in message for at in range(len(secret) - 7))


def test_stop_ends_a_stall_and_is_asked_on_the_callers_thread(proxy, url):
    threads = []

    def stop():
        threads.append(threading.get_ident())
        return proxy.stalled.is_set() and len(threads) > 5

    proxy.inject(faults.stall)
    assert failure(store.get, url, stop=stop).status == "cancelled"
    assert set(threads) == {threading.get_ident()} and len(proxy.requests) == 1
    assert store.read(url) == DATA


def test_connections_are_kept_and_replaced_when_they_close(proxy, url):
    for _ in range(5):
        store.stat(url)
    assert len({request.port for request in proxy.requests}) == 1
    proxy.drop_connections()
    store.put(url, DATA[:1000])
    assert store.read(url) == DATA[:1000]


def test_threads_share_the_connections(url, tls_proxy):
    offsets = range(0, len(DATA), 1000)
    with ThreadPoolExecutor(8) as threads:
        pieces = threads.map(lambda offset: store.get(url, offset, 1000)[0], offsets)
    assert b"".join(pieces) == DATA
    assert len({request.port for request in tls_proxy.requests}) <= 32


def run_python(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    subprocess.run(command, cwd=Path(__file__).parent, check=True, timeout=120)


FORKS = """
import os, sys, threading, store_verbs as store
url, done = sys.argv[1], threading.Event()
def keep_reading():
    while not done.is_set():
        store.get(url, 0, 10)
store.get(url, 0, 10)
reader = threading.Thread(target=keep_reading)
reader.start()
for _ in range(10):
    if os.fork() == 0:
        os._exit(len(store.get(url, 1, 7)[0]))
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
done.set()
reader.join()
"""


def test_a_forked_child_has_connections_of_its_own(url, tls_proxy):
    run_python(FORKS, url)
    ports = {"bytes=0-9": set(), "bytes=1-7": set()}
    for request in tls_proxy.requests:
        ports[request.headers["range"]].add(request.port)
    assert len(ports["bytes=0-9"]) == 1 and len(ports["bytes=1-7"] - ports["bytes=0-9"]) == 10


def test_no_socket_passes_to_another_program(proxy, url):
    store.stat(url)
    links = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False, text=True)
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    sockets = [row[9] for row in rows if row[2].endswith(f":{proxy.server_port:04X}")]
    assert sockets and not any(f"socket:[{inode}]" in links for inode in sockets)


HANG_UPS = f"""
import signal, sys, store_verbs as store
signal.signal({signal.SIGPIPE}, signal.SIG_DFL)
for _ in range(5):
    assert store.failure(store.put, sys.argv[1], bytes(8 << 20)).status == "io"
assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
"""


def test_a_server_that_hangs_up_on_a_put_raises_no_signal(url, tls_proxy, monkeypatch):
    def hang_up(exchange):
        exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(exchange.connection.detach())
        exchange.hang_up()
        hang_ups.append(exchange)

    hang_ups = []
    monkeypatch.setattr(faults.Exchange, "do_PUT", hang_up)
    run_python(HANG_UPS, url)
    assert len(hang_ups) >= 5
