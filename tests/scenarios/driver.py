"""Plays a script of test_scenarios.py in Python. Usage: driver.py SCRIPT RANK RANKS."""

import logging
import subprocess
import sys
from pathlib import Path

import libckpt
import numpy as np
from libckpt import _native
from libckpt._run import run as run_module

RANK, RANKS = map(int, sys.argv[2:])


def allgather(mine):
    print("allgather", mine.hex())
    return bytes.fromhex(input())


def group_over_stdio(_choice):
    """In place of torch's and MPI's transports, which tests/python/frameworks covers."""
    return _native.Group(RANK, RANKS, lambda: allgather)


def scores_text(scores):
    return "".join(f" {name}={value:g}" for name, value in sorted(scores.items()))


class Driver:
    def __init__(self):
        self.state = {}

    def open(self, path, weights=None, per_rank=(), **rules):
        rules = {key: int(value) if "keep_" in key else value for key, value in rules.items()}
        self.run = libckpt.Run(
            path, weights=weights and weights.split(","), per_rank=per_rank, **rules
        )

    def item(self, name, size, value):
        self.state[name] = {"w": np.full(int(size), float(value), np.float32)}

    def save(self, step, **metrics):
        self.run.save(int(step), self.state, {name: float(each) for name, each in metrics.items()})

    def resume(self, fallback=None, **options):
        found = self.run.resume(self.state, fallback=fallback and fallback.split(","), **options)
        if found is None:
            print("fresh")
        elif found.resumed:
            print("resumed", found.step)
        else:
            print(f"fallback {found.path}, {len(found.report.loaded)} loaded")

    def evaluate(self, metric=None, prune_at=-1, fail_at=-1, **options):
        def judge(checkpoint):
            if checkpoint.step == int(prune_at):
                self.run.prune(keep_last=1)
            value = checkpoint.load("absent" if checkpoint.step == int(fail_at) else "model")["w"][
                0
            ]
            return {options["as"]: value} if options else value

        print("scored", *self.run.evaluate(judge, metric))

    def export(self, folder):
        self.run.export(folder, step="latest")

    def show(self):
        for name, item in sorted(self.state.items()):
            print(name, *(f"{value:g}" for value in item["w"]))

    def list(self):
        for checkpoint in self.run.checkpoints():
            print(f"step {checkpoint.step}{scores_text(checkpoint.metrics)}")

    def best(self):
        print("best", self.run.best().step)

    def sh(self, *words):
        subprocess.run(" ".join(words), shell=True, check=True)


def play(driver, line):
    command, *words = line.split()
    options = {} if command == "sh" else dict(word.split("=") for word in words if "=" in word)
    try:
        getattr(driver, command)(*words[: len(words) - len(options)], **options)
    except libckpt.Error as error:
        print("error", error.status)


sys.stdout.reconfigure(line_buffering=True)
logging.basicConfig(stream=sys.stdout, format="warning: %(message)s")
if RANKS > 1:
    run_module.group_of = group_over_stdio
driver = Driver()
for line in Path(sys.argv[1]).read_text().splitlines():
    print(">", line)
    play(driver, line)
