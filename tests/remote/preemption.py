"""Machines that run tests/crash/trainer.c on an empty disk, until they are taken away."""

import dataclasses
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import defaultdict

from s3_proxy import Proxy

HANG = 300  # seconds; it only turns a hang into a failure
HEAD = ".ckpt/head.json"


def trainer_command(role, steps, *words):
    return [os.path.abspath(os.environ["CKPT_TRAINER"]), role, str(steps), "learning", *words]


def events(output):
    """The steps of each kind of line."""
    steps = defaultdict(set)
    for line in output.splitlines():
        event, step = line.split()
        steps[event].add(int(step))
    return steps


def activity(request):
    if request.operation in ("begin", "part", "complete"):
        return "multipart"
    if request.key == HEAD and request.operation == "put":
        return "swap"
    of_data = {"put": "upload", "get": "download", "remove": "deletion"}
    is_data = request.key.startswith("checkpoint-")
    return of_data.get(request.operation, "other") if is_data else "other"


@dataclasses.dataclass
class Moment:
    """It comes with a request, and not by the clock, so that any machine reaches every activity."""

    activity: str | None  # of that request; None is any
    after: int  # so many such requests pass
    fate: str  # it is "lost", "unanswered" though it lands, "half answered" or "answered"
    seconds: float  # from then to the kill, in which the trainer's other threads go on


class Machine:
    """One life of a trainer. It has a proxy of its own, so no request outlives it."""

    def __init__(self, bucket, variables):
        self.bucket, self.variables = bucket, variables
        self.committed = {}  # the step of each id in a head that the server has accepted
        self.interrupted = set()  # the activities that the kill met
        self.was_killed = False
        self.in_flight = []
        self.changed = threading.Condition()
        self.is_due = threading.Event()
        self.is_gone = threading.Event()

    def serve(self, exchange, fate="answered", is_the_moment=False):
        doing = activity(exchange.record)
        with self.changed:
            if self.is_gone.is_set():
                return exchange.hang_up()
            self.in_flight.append(doing)
        try:
            reply = None if fate == "lost" else exchange.forward()
            if reply and doing == "swap" and reply.status == 200:
                live = json.loads(exchange.body)["live"]
                self.committed.update({entry["id"]: entry["step"] for entry in live})
            if fate in ("answered", "half answered"):
                only = None if fate == "answered" else len(reply.body) // 2
                exchange.send(reply, only)
            if is_the_moment:
                self.is_due.set()
            if fate != "answered":
                self.is_gone.wait()
        finally:
            with self.changed:
                self.in_flight.remove(doing)
                self.changed.notify_all()

    def aim(self, proxy, moment):
        if moment:
            proxy.inject(
                lambda exchange: self.serve(exchange, moment.fate, is_the_moment=True),
                after=moment.after,
                when=lambda request: moment.activity in (None, activity(request)),
            )
        proxy.inject(self.serve, times=None)

    def kill_when_due(self, process, moment):
        deadline = time.monotonic() + HANG
        while process.poll() is None and not self.is_due.wait(0.002):
            assert time.monotonic() < deadline
        time.sleep(moment.seconds if moment else 0)
        with self.changed:
            process.kill()
            self.was_killed = process.wait() == -signal.SIGKILL
            self.interrupted = set(self.in_flight)

    def run(self, command, moment=None):
        """Returns what the trainer said. It may reach its end before the moment comes."""
        # Syncs cost nothing in memory, and make no difference to a disk that is lost.
        with (
            tempfile.TemporaryDirectory(prefix="libckpt-", dir="/dev/shm") as disk,
            Proxy(self.bucket.server.endpoint) as proxy,
        ):
            self.aim(proxy, moment)
            own = {"AWS_ENDPOINT_URL": proxy.endpoint, "CKPT_CACHE": f"{disk}/cache"}
            pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
            environment = os.environ | self.variables | own
            process = subprocess.Popen(command, cwd=disk, env=environment, text=True, **pipes)
            try:
                self.kill_when_due(process, moment)
            finally:
                process.kill()
                output, errors = process.communicate()
                with self.changed:
                    self.is_gone.set()
                    assert self.changed.wait_for(lambda: not self.in_flight, HANG)
        assert [line for line in errors.splitlines() if "saves behind" not in line] == []
        assert self.was_killed or process.returncode == 0
        return events(output)
