"""A proxy on loopback that records requests, delays them and injects faults.

A fault is a function of an `Exchange`. As a program, `s3_proxy.py ENDPOINT SECONDS` prints its own
endpoint and delays each request until its input ends, which keeps it off a benchmark's interpreter.
"""

import contextlib
import dataclasses
import datetime
import http.client
import http.server
import math
import re
import socket
import ssl
import sys
import threading
import time
import urllib.parse
from collections.abc import Callable


@dataclasses.dataclass
class Request:
    method: str
    target: str  # as it was sent
    headers: dict  # with names in lower case
    port: int  # the client's, which tells connections apart
    bytes_up: int = 0
    bytes_down: int = 0
    status: int | None = None

    @property
    def key(self):
        return urllib.parse.unquote(self.target.partition("?")[0][1:].partition("/")[2])

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def operation(self):
        """get, put, list or remove; or begin, part, complete, abort or uploads, for a multipart."""
        if "uploads" in self.query:
            return "begin" if self.method == "POST" else "uploads"
        if "uploadId" in self.query:
            return {"PUT": "part", "POST": "complete", "DELETE": "abort"}.get(self.method, "parts")
        if self.method == "GET":
            return "get" if self.key else "list"
        return {"PUT": "put", "DELETE": "remove"}.get(self.method, self.method.lower())


@dataclasses.dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = dataclasses.field(default_factory=dict)  # with names in lower case


class Exchange(http.server.BaseHTTPRequestHandler):
    """The request in hand is `record`, with its `body`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.upstream = http.client.HTTPConnection(self.server.upstream)
        self.server.clients.add(self.connection)

    def finish(self):
        self.server.clients.discard(self.connection)
        self.upstream.close()
        super().finish()

    def log_message(self, *_):
        pass

    def serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        self.body = self.rfile.read(length)
        if len(self.body) < length:
            return self.hang_up()
        self.record = Request(self.command, self.path, headers, self.client_address[1], length)
        fault = self.server.admit(self.record)
        time.sleep(self.server.delay)
        fault(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def forward(self, **changes):
        """The real server's reply. `changes` are for `method`, `url` and `headers`."""
        request = {"method": self.command, "url": self.path, "headers": self.record.headers}
        for is_last in False, True:
            try:
                self.upstream.request(**request | changes, body=self.body or None)
                got = self.upstream.getresponse()
                break
            except ConnectionError:  # It may have closed an idle connection.
                self.upstream.close()
                if is_last:
                    raise
        headers = {name.lower(): value for name, value in got.getheaders()}
        for name in "transfer-encoding", "connection":
            headers.pop(name, None)
        return Reply(got.status, got.read(), headers)

    def send(self, reply, only=None):
        """Sends all of the body, or `only` so many bytes. A header of None is left out."""
        body = memoryview(reply.body)[:only]
        self.record.status, self.record.bytes_down = reply.status, len(body)
        self.send_response_only(reply.status)
        for name, value in ({"content-length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def hang_up(self):
        self.close_connection = True

    def stay_silent(self):
        """Until the client gives up."""
        self.server.stalled.set()
        self.rfile.read()
        self.hang_up()


def relay(exchange):
    exchange.send(exchange.forward())


def answer(status, body=b"", headers=None):
    return lambda exchange: exchange.send(Reply(status, body, headers or {}))


def error(status, code, message="", headers=None):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return answer(status, b'<?xml version="1.0" encoding="UTF-8"?>\n' + body.encode(), headers)


slow_down = error(503, "SlowDown", "Please reduce your request rate.")
error_in_200 = error(200, "InternalError", "We encountered an internal error.")
expired = error(400, "ExpiredToken", "The provided token has expired.")
denied = error(403, "AccessDenied", "Access Denied")


def lose_request(exchange):
    exchange.hang_up()


def lose_reply(exchange):
    """The request lands, and its client never learns of it."""
    exchange.forward()
    exchange.hang_up()


def cut_body(exchange):
    reply = exchange.forward()
    exchange.send(reply, only=len(reply.body) // 2)
    exchange.hang_up()


def stall(exchange):
    exchange.stay_silent()


def stall_in_body(exchange):
    reply = exchange.forward()
    exchange.send(reply, only=len(reply.body) // 2)
    exchange.stay_silent()


def edited(pattern, replacement):
    """Has `re.sub` change the body of the real reply."""

    def fault(exchange):
        reply = exchange.forward()
        reply.body = re.sub(pattern, replacement, reply.body)
        reply.headers.pop("content-length", None)
        exchange.send(reply)

    return fault


def aged(seconds):
    """For listings: what they name seems so much older."""

    def earlier(match):
        then = datetime.datetime.fromisoformat(match[2].decode())
        return match[1] + (then - datetime.timedelta(seconds=seconds)).isoformat().encode()

    return edited(rb"(<LastModified>|<Initiated>)([-0-9T:]{19})", earlier)


@dataclasses.dataclass
class Rule:
    fault: Callable
    applies: Callable
    after: int
    times: float
    hits: int = 0


class Proxy(http.server.ThreadingHTTPServer):
    """Serves inside a `with`. It passes on the Host header, so that signatures stay good."""

    request_queue_size = 256

    def __init__(self, upstream, delay=0.0, certificate=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.upstream = urllib.parse.urlsplit(upstream).netloc
        self.delay = delay  # seconds, for each request
        self.requests = []
        self.rules = []
        self.stalled = threading.Event()
        self.clients = set()
        self.lock = threading.Lock()
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate.path, certificate.key)
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)

    def inject(self, fault, operation=None, key="", times=1, after=0, when=lambda request: True):
        """Applies `fault` to `times` requests (None: all) that match, once `after` have passed.

        `operation` is one or more of `Request.operation`, and `key` a regular expression.
        """

        def applies(request):
            is_named = operation is None or request.operation in operation.split()
            return is_named and re.search(key, request.key) and when(request)

        self.rules.append(Rule(fault, applies, after, math.inf if times is None else times))
        return self.rules[-1]

    def admit(self, request):
        with self.lock:
            self.requests.append(request)
            for rule in self.rules:
                if rule.hits < rule.times and rule.applies(request):
                    rule.after -= 1
                    if rule.after < 0:
                        rule.hits += 1
                        return rule.fault
        return relay

    def operations(self):
        return [request.operation for request in self.requests]

    def drop_connections(self):
        for client in list(self.clients):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(client, socket.SHUT_RDWR)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # as when a client hangs up
            super().handle_error(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.drop_connections()
        self.server_close()


if __name__ == "__main__":
    with Proxy(sys.argv[1], float(sys.argv[2])) as proxy:
        print(proxy.endpoint, flush=True)
        sys.stdin.read()
