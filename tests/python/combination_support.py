"""Plays seeded operations on a run with some features, and compares it with the model after each.

CKPT_SIMULATIONS=N multiplies the seeds.
"""

import collections
import concurrent.futures
import contextlib
import functools
import math
import os
import random
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from combination_model import (
    BASE_UNITS,
    MODEL_UNITS,
    SAMPLER_UNITS,
    UNIT,
    Export,
    Rules,
    Save,
    Tier,
    by_step,
    holds,
)
from libckpt import Checkpoint, Run, _native
from libckpt._native import constants as c
from libckpt._run import run as run_module
from store_support import PATIENCE, Unreliable, names

STORES = ("remote", "keep_local", "url_alone")  # The three ways to have one.
OTHERS = ("incremental", "background", "ranks", "compress", "max_bytes", "export_best", "rewind")
SEEDS = range(int(os.environ.get("CKPT_SIMULATIONS", "1")))


class Threads:
    """Ranks that are threads, and whose all-gather is a barrier."""

    def __init__(self, ranks):
        self.ranks, self._pool = ranks, concurrent.futures.ThreadPoolExecutor(ranks)

    def groups(self):
        """What to give each rank's Run as its `group`, once `group_of` is replaced."""
        channels = collections.defaultdict(self._channel)
        lock = threading.Lock()

        def group(rank):
            def connect():
                with lock:
                    return functools.partial(channels[next(numbers)], rank)

            numbers = iter(range(2))
            return lambda: _native.Group(rank, self.ranks, connect, threads=True)

        return [group(rank) for rank in range(self.ranks)] if self.ranks > 1 else [None]

    def _channel(self):
        barrier, parts = threading.Barrier(self.ranks, timeout=PATIENCE), [b""] * self.ranks

        def allgather(rank, mine):
            parts[rank] = mine
            barrier.wait()
            gathered = b"".join(parts)
            barrier.wait()
            return gathered

        return allgather

    def each(self, call):
        jobs = [self._pool.submit(call, rank) for rank in range(self.ranks)]
        concurrent.futures.wait(jobs)
        return [job.result() for job in jobs]

    def close(self):
        self._pool.shutdown()


class Stall:
    """A hook that holds up the next upload, and lets others pass, such as a rewind's."""

    def __init__(self):
        self.reached, self.ended, self.fails = threading.Event(), threading.Event(), False
        self.saves = set()  # Made meanwhile, so the folder has not noted what the store has.
        self._held = {}

    def __call__(self, verb, path):
        if verb != "put" or not (upload := re.search(r"/checkpoint-\d+/\w+/", path)):
            return
        if self._held.setdefault("upload", upload[0]) == upload[0]:
            self.reached.set()
            assert self.ended.wait(PATIENCE)
        if self.fails:
            raise PermissionError("the keys have been revoked")


@functools.lru_cache(256)
def _noise(units, *seed):
    """It does not compress, so that the model knows its size."""
    return np.random.default_rng(seed).integers(2**32, size=units * UNIT // 4, dtype=np.uint32)


def values(save, rank):
    return {
        "model": {"w": _noise(MODEL_UNITS, 0, save.seed)},
        "model_base": {"w": _noise(BASE_UNITS, 1, save.base)},
        "optimizer": {"m": np.full(64, save.seed, np.float32), "step": save.step},
        "sampler": {"order": _noise(SAMPLER_UNITS, 2, save.seed, rank)},
    }


def _as_bytes(item):
    return {key: (np.asarray(each).dtype, np.asarray(each).tobytes()) for key, each in item.items()}


def _check_item(found, expected, where):
    is_equal = _as_bytes(found) == _as_bytes(expected)  # pytest would take minutes to explain it.
    assert is_equal, f"{where} has other values than were saved"


def _steps(saves):
    return sorted(each.step for each in saves)


def _marks(loss, pinned):
    return repr(loss), pinned


class Trial:
    """One run, on which each operation is done twice: by libckpt, and in the model."""

    def __init__(self, features, seed, root, url):
        self.features, self.root, self.log = features, root, []
        self.random = random.Random(f"{sorted(features)} {seed}")
        self.threads = Threads(2 if "ranks" in features else 1)
        self.url = url if features & set(STORES) else None
        self.has_both = bool(self.url) and "url_alone" not in features
        self.path = self.url if "url_alone" in features else root / "disk/run"
        self._choose_options()
        self.folder = Tier("incremental" in features, self.threads.ranks)
        self.store = Tier(False, self.threads.ranks)
        self.export = Export()
        self.runs, self.stall, self.count = [], None, 0
        self.previous = None  # What these handles have last saved or resumed.
        self.needed = None  # If set, the tiers are upper bounds, and this much must be in either.
        self.let_go = set()  # Those that a prune was free to delete since the tiers were exact.
        self.unsent = set()  # Those with marks that only the folder may have.
        self.has_outside_marks = False  # Which the trainer may not have taken in yet.

    def _choose_options(self):
        choose, features = self.random.choice, self.features
        self.rules = Rules(
            mode=choose(["min", "max"]),
            keep_last=choose([None, 3, 4] if "max_bytes" in features else [1, 2, 3]),
            keep_best=choose([None, 1, 2, 3]),
            keep_every=choose([None, None, 4]),
        )
        self.options = {**vars(self.rules), "metric": "loss"}
        self.options |= {name: name in features for name in ("incremental", "compress")}
        self.budget = self.keep_local = self.best = None
        if "max_bytes" in features:
            self.budget = self.random.randrange(9, 19)
            self.options["max_bytes"] = (self.budget + 1) * UNIT - 1
        if "keep_local" in features:
            self.keep_local = self.options["keep_local"] = choose([1, 2])
        if self.has_both:
            self.options["remote"] = self.url
        if "export_best" in features:
            places = ["best", "disk/best", *["disk/run/best"] * ("url_alone" not in features)]
            self.best = self.options["export_best"] = self.root / choose(places)
        self.log.append(f"Run({self.path}, {self.options}), {self.budget} units")

    @property
    def saves(self):
        return self.folder.saves | self.store.saves

    @property
    def local_path(self):
        """The run's folder, or else that of its cache."""
        if "url_alone" not in self.features:
            return self.path
        records = (self.root / "disk/cache").glob("**/.ckpt/remote.json")
        return next((each.parents[1] for each in records), self.root / "absent")

    def play(self):
        deck = [self.save] * 8 + [self.mark] * 4
        deck += [self.reopen, self.resume_older, self.prune, self.export_one]
        deck += [self.lose_disk] * bool(self.url)
        deck += [self.rewind] * 2 * ("rewind" in self.features)
        deck += [self.fall_behind] * (self.has_both and self.url.startswith("unreliable:"))
        self.open()
        self.resume()
        for operation in [self.save, *self.random.sample(deck, len(deck)), self.save, self.close]:
            operation()
            self.compare()

    def abandon(self):
        if self.stall:
            self.stall.ended.set()
        for run in self.runs:
            with contextlib.suppress(Exception):
                run.close()
        self.threads.close()

    # Operations

    def open(self):
        self.log.append("open")
        groups, per_rank = self.threads.groups(), ["sampler"] * (self.threads.ranks > 1)
        self.runs = [Run(self.path, group=g, per_rank=per_rank, **self.options) for g in groups]
        self.previous, self.returned = None, {}

    def close(self):
        self.log.append("close")
        self.threads.each(lambda rank: self.runs[rank].close())
        self._after_wait()

    def wait(self):
        self.log.append("wait")
        self.threads.each(lambda rank: self.runs[rank].wait())
        self._after_wait()

    def _after_wait(self):
        if self.url and self.previous:
            self.unsent.clear()
            self._export_catches_up()

    def _export_catches_up(self):
        self.export.follow(self.rules, self.saves if self.needed is None else self.seen)
        self.has_outside_marks = False

    def reopen(self):
        self.close()
        self.compare()
        if self.random.random() < 0.5:
            self.mark(self._outsiders())
        self.open()
        if self.random.random() < 0.8:
            self.resume()

    def lose_disk(self):
        if not self.previous:
            self.resume()
        self.close()
        self._start_on_an_empty_disk()

    def _start_on_an_empty_disk(self):
        self.log.append("lose the disk")
        shutil.rmtree(self.root / "disk", ignore_errors=True)
        self.folder.saves, self.folder.rewound = set(), set()
        if self.best and not self.best.exists():
            self.export = Export()
        self.open()
        self.resume()
        self.compare()
        if self.random.random() < 0.5:
            self.wait()

    def resume(self, chosen=None):
        self.log.append(f"resume {chosen}")
        expected = chosen or next(reversed(by_step(self.saves)), None)

        def on_rank(rank):
            state = self._blank_state()
            found = self.runs[rank].resume(state, chosen and chosen.step)
            assert (found and found.step) == (expected and expected.step)
            for name, item in values(expected, rank).items() if expected else ():
                _check_item(state[name], item, f"{name}, as rank {rank} resumed it,")

        self.threads.each(on_rank)
        self.previous = expected
        if expected and expected not in self.folder.saves:
            expected.base_file = object()
            self.folder.saves.add(expected)
            if "url_alone" in self.features:
                self.folder.saves = {*by_step(self.folder.saves - {expected})[-1:], expected}

    def resume_older(self):
        self.resume(self.random.choice(by_step(self.saves)))
        self.compare()
        self.resume()

    def _blank_state(self):
        shapes = values(Save(0, 0, 0, None), 0)
        return {name: {k: each * 0 for k, each in item.items()} for name, item in shapes.items()}

    def save(self):
        """In the background, some follow each other without a wait."""
        in_a_row = self.random.choice([1, 1, 2]) if "background" in self.features else 1
        for left in reversed(range(in_a_row)):
            newest = max(_steps(self.saves), default=0)
            self._save(newest + self.random.choice([1, 1, 2]), races=in_a_row > 1, last=not left)

    def rewind(self):
        target = self.random.choice(by_step(self.saves)[:-1] or by_step(self.saves))
        self.resume(target)
        step = target.step + self.random.choice([0, 1])
        self._save(step, rewind=True, if_exists="overwrite")

    def _save(self, step, races=False, last=True, **keywords):
        self.count += 1
        earlier = self.previous or next(reversed(by_step(self.saves)), None)
        keeps_base = earlier and self.random.random() < 0.8
        loss = self.random.choice([None, None, math.nan, *[self._number()] * 5])
        save = Save(step, self.count, earlier.base if keeps_base else self.count, loss)
        if "background" in self.features and self.random.random() < 0.9:
            keywords |= {"wait": False, "copy": self.random.random() < 0.7}
        self.log.append(f"save {save} {keywords}")
        results = self.threads.each(functools.partial(self._save_on_rank, save, keywords))
        if last:
            if "wait" in keywords:
                results = self.threads.each(lambda rank: results[rank].result())
            assert [each.step for each in results] == [step] * self.threads.ranks
            self.returned[save] = results[0]
        self._add_to_model(save, earlier)
        self._apply_rules(races, saved=True)
        if last and not self.stall:
            self.wait()

    def _save_on_rank(self, save, keywords, rank):
        state = self._blank_state()
        for name, item in values(save, rank).items():
            state[name] = {key: each + 0 for key, each in item.items()}
        metrics = {} if save.loss is None else {"loss": save.loss}
        files = {"seed.txt": str(save.seed).encode()}
        result = self.runs[rank].save(save.step, state, metrics, files, **keywords)
        if keywords.get("copy") is False:
            result.wait_captured()
        for name in ("model", "model_base"):
            state[name]["w"] += 1  # Training goes on.
        return result

    def _number(self):
        return float(self.random.randrange(12))

    def _outsiders(self):
        return ["folder"] * ("url_alone" not in self.features) + ["store"] * bool(self.url)

    def mark(self, ways=None):
        """A late score or a pin, through one of the handles that can make it."""
        own = ["trainer", "returned", *["last rank"] * (self.threads.ranks > 1)]
        way = self.random.choice(ways or own + self._outsiders() * 2)
        reachable = {
            "returned": self.saves & self.returned.keys(),
            "folder": self.folder.saves | self.store.saves,
            "store": self.store.saves - self.unsent - (self.stall.saves if self.stall else set()),
        }.get(way, self.saves)
        if not reachable:
            return
        save = self.random.choice(by_step(reachable))
        loss = self.random.choice([None, None, math.nan, *[self._number()] * 4])
        self.log.append(f"mark {save.step} through the {way}: {'pin' if loss is None else loss}")
        with contextlib.ExitStack() as stack:
            if way == "returned":
                checkpoint = self.returned[save]
            elif way == "store":
                checkpoint = Checkpoint(f"{self.url}/checkpoint-{save.step}")
            else:
                run = self.runs[-1 if way == "last rank" else 0]
                run = stack.enter_context(Run(self.path)) if way == "folder" else run
                checkpoint = next(each for each in run.checkpoints() if each.step == save.step)
            if loss is None:
                save.pinned = not save.pinned
                checkpoint.pin() if save.pinned else checkpoint.unpin()
            else:
                save.loss = loss
                checkpoint.score(loss=loss)
        if way == "folder":
            self.unsent.add(save)
        if way not in ("trainer", "returned"):
            self.has_outside_marks = True
        elif loss is not None:
            self.export.follow(self.rules, self.saves)

    def prune(self):
        rewound = "rewind" in self.features and self.random.random() < 0.7
        self.log.append(f"prune, rewound={rewound}")
        self.runs[0].prune(rewound=rewound)
        for tier in (self.folder, self.store) if rewound else ():
            tier.prune_rewound()
        self._export_catches_up()
        self._apply_rules(races=False, saved=False)
        self.unsent.clear()

    def export_one(self):
        best = self.rules.ranked(self.saves)[:1]
        save = self.random.choice([*best, self.random.choice(by_step(self.saves))])
        step = "best" if save in best else save.step
        self.log.append(f"export {step}")
        self._check_export(self.runs[0].export(self.root / "export", step), save)

    def fall_behind(self):
        """The run goes on while one upload is held up. That ends well, or with a failure."""
        self.log.append("stall")
        self.stall = Unreliable.hook = Stall()
        self._save(max(_steps(self.saves)) + 1)
        assert self.stall.reached.wait(PATIENCE)
        self.compare()
        deck = [self.save, self.save, self.mark, self.mark, self.resume]
        for operation in self.random.sample(deck + [self.rewind] * ("rewind" in self.features), 4):
            operation()
            self.compare()
        stall, self.stall = self.stall, None
        stall.fails = self.random.random() < 0.3 and bool(self._pending())
        self.log.append(f"the stall ends, fails={stall.fails}")
        stall.ended.set()
        if stall.fails:
            with pytest.raises(PermissionError):
                self.threads.each(lambda rank: self.runs[rank].close())
            Unreliable.hook = None
            self.open()
            self.resume()
        self._apply_rules(races=True, saved=False)
        self.wait()

    # The model's part

    def _pending(self):
        newest = by_step(self.saves)[-1]
        return newest not in self.store.saves

    def _add_to_model(self, save, earlier):
        if earlier in self.folder.saves and earlier.base == save.base:
            save.base_file = earlier.base_file
        save.pinned = any(each.pinned for each in self.saves if each.step == save.step)
        in_the_way = {each for each in self.saves if each.step >= save.step}
        self.export.withdrawn |= self.export.source in in_the_way
        for tier in self.folder, self.store:
            tier.go_back(save.step)
        self.folder.saves.add(save)
        if self.url:
            self.store.saves.add(save)
        if self.needed is not None:
            self.needed = self.needed - in_the_way | {save}
        if self.stall:
            self.stall.saves.add(save)
        self.previous = save

    def _apply_rules(self, races, saved):
        """Exactly, unless the order of uploads and marks matters. Then it sets `needed`."""
        rules, folder, store = self.rules, self.folder, self.store
        has_export = bool(self.export.source and self.best == self.root / "disk/run/best")
        room = self.budget and self.budget - has_export * MODEL_UNITS
        self.export.follow(rules, self.saves)
        if not self.url:
            self.has_outside_marks = False
            folder.saves = folder.kept(rules, room)
        elif not self.has_both:
            store.saves = store.kept(rules, self.budget)
            folder.saves = set(by_step(folder.saves & store.saves)[-1:])
        elif races or self.stall or self.has_outside_marks or folder.saves - store.saves:
            self.seen = self.saves
            firm, loose = holds(rules, self.saves if self.needed is None else self.needed)
            kept = firm if self.budget else {*firm, *loose}
            self.let_go |= self.saves - kept
            self.needed = kept - self.let_go
            store.saves |= folder.saves
        else:
            self.let_go.clear()
            store.saves = store.kept(rules, self.budget)
            kept = by_step(folder.kept(rules, room))
            folder.saves = set(kept[-(self.keep_local or 0) :]) & store.saves

    # Comparing

    def compare(self):
        local = {_step_of(each): each for each in self.local_path.glob("checkpoint-*")}
        stored = {each.step: each for each in Run(self.url).checkpoints()} if self.url else {}
        self.log.append(f"    folder {sorted(local)}, store {sorted(stored)}")
        if self.needed is not None:
            self._check_bounds(local, stored)
        assert sorted(local) == _steps(self.folder.saves), "the steps in the folder"
        assert sorted(stored) == _steps(self.store.saves), "the steps in the store"
        for save in self.folder.saves:
            self._check_values(Checkpoint(local[save.step]), save)
        for save in self.store.saves:
            self._check_values(Checkpoint(f"{self.url}/checkpoint-{save.step}"), save)
        self._check_marks(stored)
        self._check_files(local)
        if self.best and not self.has_outside_marks:
            assert self.best.exists() == bool(self.export.source)
            if self.export.source:
                self._check_export(self.best, self.export.source)

    def _check_bounds(self, local, stored):
        for tier, found in (self.folder, local), (self.store, stored):
            tier.saves = {each for each in tier.saves if each.step in found}
        lost = self.needed - (self.saves if self.stall else self.store.saves)
        assert not lost, "the rules keep these"
        self.needed = None

    def _check_values(self, checkpoint, save):
        ranks = self.threads.ranks
        expected = values(save, 0)
        if ranks > 1:
            del expected["sampler"]
            expected |= {f"sampler.rank-{r:05}": values(save, r)["sampler"] for r in range(ranks)}
        assert sorted(checkpoint.items) == sorted(expected)
        for name, item in expected.items():
            _check_item(checkpoint.load(name), item, f"{name} in {checkpoint}")

    def _check_marks(self, stored):
        remote = self.url if self.has_both else None
        with Run(self.path, remote=remote) as run:
            listed = {each.step: each for each in run.checkpoints()}
        assert sorted(listed) == _steps(self.saves), "the steps of the run"
        for save in self.saves:
            views = [listed[save.step]]
            views += [stored[save.step]] if save in self.store.saves - self.unsent else []
            for view in views:
                found = _marks(view.metrics.get("loss"), view.pinned)
                assert found == _marks(save.loss, save.pinned), f"the marks of {view}"

    def _check_files(self, local):
        """That each feature shows on the disk, and that nothing lies about."""
        suffix = ".ckptz" if "compress" in self.features else ".safetensors"
        bases = {save: local[save.step] / f"model_base{suffix}" for save in self.folder.saves}
        for one in bases:
            for other in bases.keys() - {one}:
                shares = self.folder.shares_files and one.base_file is other.base_file
                assert bases[one].samefile(bases[other]) == shares, f"{one} and {other}"
        if "url_alone" not in self.features:
            aside = self.path.glob(".ckpt/rewound-*/checkpoint-*")
            assert sorted(map(_step_of, aside)) == _steps(self.folder.rewound), "the rewound"
        if self.url and not self.stall:
            objects = map(Path, names(self.url, c.STORE_RECURSIVE))
            models = [
                _step_of(each.parents[1]) for each in objects if each.name == f"model{suffix}"
            ]
            assert sorted(models) == _steps(self.store.saves | self.store.rewound), "the objects"

    def _check_export(self, folder, save):
        assert (folder / "seed.txt").read_text() == str(save.seed), f"{folder} must be of {save}"
        found = safetensors.numpy.load_file(folder / "model.safetensors")
        _check_item(found, values(save, 0)["model"], folder)


def _step_of(path):
    return int(path.name.removeprefix("checkpoint-"))


def play(features, seed, root, url, monkeypatch):
    """`root` is an empty folder without reflinks, and `url` that of an empty store."""
    monkeypatch.setenv("CKPT_CACHE", str(root / "disk/cache"))
    monkeypatch.setattr(run_module, "group_of", lambda group: group() if group else _native.Group())
    trial = Trial(set(features), seed, root, url)
    try:
        trial.play()
    finally:
        print(*trial.log, sep="\n")
        trial.abandon()
