"""A folder of checkpoints: saving, resuming, ranking and pruning."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, SupportsIndex, overload

from .. import _native
from .._arrays import overlaps_checked, subscript
from .._files.checkpoint import Checkpoint, StrPath
from .._files.sources import Source
from .._native import constants as c
from .._native.errors import Error, invalid
from .._restore.rules import Keywords
from .._state import arguments
from .._state.arguments import Mode, StepChoice
from .._state.frozen import Watcher
from .._state.groups import group_of
from .._state.items import Item, Target, items_of, per_rank_items
from .._state.optimizers.fitting import Earlier, Fitting
from .._state.parameters import Names
from .._state.temporaries import copy_if_unkept, warn_of_lost
from .._stores import Location, location
from . import exiting, notebook, preview
from .background import Background, Job
from .catalog import Catalog, Unscored, find
from .fallback import Fallback, Fallbacks
from .reopening import Reopener
from .saving import SaveContents

if TYPE_CHECKING:
    from typing_extensions import Unpack

_IfExists = Literal["error", "skip", "overwrite"]


class Run(Catalog):
    """The checkpoints in the folder `path`. Nothing is written until the first save.

    Each save prunes. It keeps the newest checkpoint, the pinned ones, and those that any of these
    rules keeps. Without rules, it keeps all.

        keep_last: this many of the newest.
        keep_best, metric, mode: this many of the best; `mode` is "min" or "max".
        also: further rankings, each a dict of "metric", "mode" and "keep_best".
        keep_every: the steps that are multiples of this.
        keep_hours: one checkpoint per this many hours.
        keep_training: this many of the newest keep their training state, the others only weights.
        max_bytes: a budget for the whole folder, such as "200GB", which thins what they keep.
        unscored: what keep_best does with checkpoints that lack the metric.

    `remote` is the URL of a store that each save is then uploaded to, behind the caller. With
    `keep_local`, the folder keeps only that many of the newest once the store has the others. If
    `path` is itself a URL, a save returns once the store has it, and the folder is a cache.

    `export_best` is a folder that saves, scores and prunes keep an export of the best in.
    `weights` names the items that are not training state; by default those named "model*",
    and beside them averaged models, such as "ema".
    `save_every_steps` and `save_every_seconds` are for should_save(). Without `durable`, a save
    neither waits for the disk nor prunes; without `verify`, a load ignores checksums. `dedupe`
    writes tied tensors once, `max_shard_size` splits larger items, and `compress` writes .ckptz.
    With `incremental`, checkpoints share the files that have not changed, and parameters that take
    no gradients get files of their own.
    `single_writer` declares that no other process changes the run, which allows deleting on a
    filesystem without locks.

    The folder may also be the output of Hugging Face's Trainer, where a `mode` without a `metric`
    ranks by its best_metric. With `prefix`, the checkpoints are any tool's numbered folders, such
    as "model_1200" for "model_".

    The ranks of a `group` share each checkpoint: all of them call resume(), should_save(), save()
    and stage(), and an exception on one is raised on all. It is a torch.distributed ProcessGroup,
    an mpi4py communicator, or False for this process alone; by default, torch's default group if
    there is one at the first such call. Each rank saves its part of a DTensor, its generators, its
    data loaders and the items named in `per_rank`. All else is taken from rank 0.
    """

    __module__ = "libckpt"
    _open_flags = 0
    _background: Background | None = None
    _dcp_thread: threading.Thread | None = None  # That of a pending dcp.async_save().

    def __init__(
        self,
        path: StrPath,
        *,
        remote: str | None = None,
        keep_local: int | None = None,
        keep_last: int | None = None,
        keep_best: int | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
        also: Iterable[Mapping[str, Any]] = (),
        keep_every: int | None = None,
        keep_hours: float | None = None,
        keep_training: int | None = None,
        max_bytes: float | str | None = None,
        unscored: Unscored | None = None,
        export_best: StrPath | None = None,
        prefix: str | None = None,
        weights: Iterable[str] | None = None,
        group: Any = None,
        per_rank: Iterable[str] = (),
        save_every_steps: int | None = None,
        save_every_seconds: float | None = None,
        single_writer: bool = False,
        durable: bool = True,
        verify: bool = True,
        dedupe: bool = False,
        compress: bool = False,
        max_shard_size: int | str | None = None,
        incremental: bool = False,
    ) -> None:
        group_of(group)  # An invalid group fails here, not at the first save.
        self._group_option, self._per_rank = group, arguments.names(per_rank)
        self._rank_and_ranks: tuple[int, int] | None = (
            None  # The rank and the ranks, set by the first collective call.
        )
        self._requested = False
        self._earlier = Earlier()
        self._also = list(also)
        self._weights = None if weights is None else arguments.names(weights)
        policy = arguments.policy(
            keep_last=keep_last,
            keep_best=keep_best,
            metric=metric,
            mode=mode,
            also=self._also,
            keep_every=keep_every,
            keep_hours=keep_hours,
            keep_training=keep_training,
            max_bytes=max_bytes,
            unscored=unscored,
        )
        self._options = _native.options(
            single_writer=single_writer,
            durable=durable,
            verify=verify,
            dedupe=dedupe,
            compress=compress,
            max_shard_size=max_shard_size,
        )
        self._handle = _native.Run.open(
            path,
            self._options,
            policy,
            flags=self._open_flags | (c.RUN_INCREMENTAL if incremental else 0),
            prefix=prefix,
            export_best=export_best,
            remote=remote,
            keep_local=arguments.optional_positive("keep_local", keep_local),
            save_every_steps=arguments.optional_positive("save_every_steps", save_every_steps),
            save_every_seconds=arguments.optional_positive(
                "save_every_seconds", save_every_seconds
            ),
        )
        self._path, self._settings = location(self._handle.path), self._handle.describe()
        self._watcher = Watcher() if self._settings.get("incremental") else None

    @classmethod
    def from_env(cls, **defaults: Any) -> Run:
        """Opens a run with the keywords of Run(), which the environment overrides.

        CKPT_DIR is the `path`. The rules and the cadence are CKPT_KEEP_LAST, CKPT_METRIC,
        CKPT_SAVE_EVERY_STEPS and so on.
        """
        if os.environ.get("CKPT_DIR") or "path" not in defaults:
            defaults["path"] = os.environ.get("CKPT_DIR") or None
        run = cls.__new__(cls)
        run._open_flags = c.RUN_FROM_ENV
        cls.__init__(run, **defaults)
        return run

    @property
    def path(self) -> Location:
        """The run's folder, made absolute; or the URL that it was opened by."""
        return self._path

    @property
    def remote(self) -> str | None:
        """The URL that its checkpoints are uploaded to, if any."""
        return self._settings.get("remote")

    @property
    def rank(self) -> int:
        """This process's number in the run's group, from 0."""
        return (
            self._rank_and_ranks[0] if self._rank_and_ranks else group_of(self._group_option).rank
        )

    @property
    def ranks(self) -> int:
        """How many processes share the run."""
        return (
            self._rank_and_ranks[1] if self._rank_and_ranks else group_of(self._group_option).ranks
        )

    def resume(
        self,
        state: Mapping[str, Any],
        step: StepChoice | None = None,
        optional: Iterable[str] = (),
        fallback: Source | Iterable[Source] | None = None,
        *,
        item: str | None = None,
        device: Any = None,
        **rules: Unpack[Keywords],
    ) -> Checkpoint | Fallback | None:
        """Loads the newest undamaged checkpoint into `state`; returns None if the run has none.

        With `step`, it loads that checkpoint or raises. An item named in `optional` is left alone
        if the checkpoint lacks it. Modules, and the arrays in dicts, are filled in place once all
        of them are known to fit. Dicts gain the saved keys that they lack, and other objects get
        their saved tree through load_state_dict(). An item that cannot change, such as a number or
        a TrainState, is replaced in `state`. A module on meta gets its memory on `device`.

        A run without checkpoints loads its weights from the first `fallback` that exists, as
        restore() would with `item` and the other keywords. The result is then a Fallback.
        """
        before = copy_if_unkept(sys.getrefcount(state), state)
        with self._collective("resume()"):
            choice = arguments.step_choice("latest" if step is None else step)
            items, per_rank = items_of(state), per_rank_items(state, self._per_rank)
            fallbacks = Fallbacks(fallback, state, self._weights, per_rank, item, rules, device)
            optional = arguments.names(optional)
            if unknown := [name for name in optional if name not in items]:
                raise invalid(f'optional names "{unknown[0]}", which is not an item of the state')
            items = preview.fit_modules(self._handle, choice, state, items, per_rank, device)
            found, fills = self._resume_or_choose(
                choice, state, items, optional, per_rank, fallbacks
            )
            del items  # With the memory that a model on meta would have got.
            result = found or fallbacks.load(fills, self._handle.group)
            self._watch(state)
        warn_of_lost(before, state, "state")
        return result

    def _resume_or_choose(
        self,
        choice: int,
        state: Mapping[str, Any],
        items: Mapping[str, Item],
        optional: list[str],
        per_rank: set[str],
        fallbacks: Fallbacks,
    ) -> tuple[Checkpoint | None, list[_native.Fill]]:
        with contextlib.ExitStack() as stack:
            targets = {name: stack.enter_context(each.target()) for name, each in items.items()}
            for name, target in targets.items():
                self._earlier.foresight.note(name, target.known, target.flat)
            fitting = Fitting(state, self.rank, self.ranks, per_rank, self._earlier)
            preview.check_headers(self._handle, choice, fitting, targets, per_rank)
            if found := self._resume(choice, targets, optional, per_rank, fitting):
                return found, []
            tensors = {name: target.flat for name, target in targets.items()}
            return None, fallbacks.choose(self._handle, tensors)

    def _watch(self, state: Mapping[str, Any]) -> None:
        """So that even the first save can tell which parameters move without gradients."""
        if self._watcher:
            self._watcher.look(Names(state))

    def _resume(
        self,
        choice: int,
        targets: Mapping[str, Target],
        optional: list[str],
        per_rank: set[str],
        fitting: Fitting,
    ) -> Checkpoint | None:
        with _native.State() as state:
            for name, (flat, flags, _, shards, *_) in targets.items():
                flags |= c.ITEM_OPTIONAL if name in optional else 0
                state.add(name, flat, flags | (c.ITEM_PER_RANK if name in per_rank else 0))
                if shards:
                    state.choose_blocks(name, shards.choose)
                if placement := targets[name].placement:
                    _native.place_tensors(state, name, placement.place)
            flats = {subscript("state", name): each.flat for name, each in targets.items()}
            with overlaps_checked(flats):
                handle = self._handle.resume(choice, state)
            if handle is None:
                return None
            found = Checkpoint._of(handle, resumed=True)
            loaded = {name: each for name, each in targets.items() if state.was_loaded(name)}
            warnings = preview.finish(fitting, loaded, found.step)
            for warning in warnings if self.rank == 0 else ():
                _native.logger.warning("%s", warning)
            return found

    @overload
    def save(
        self,
        step: SupportsIndex,
        state: Mapping[str, Any],
        metrics: Mapping[str, SupportsFloat] | None = None,
        files: Any = (),
        if_exists: _IfExists = "error",
        *,
        metadata: Mapping[str, str] | None = None,
        rewind: bool = False,
        wait: Literal[True] = True,
    ) -> Checkpoint | None: ...

    @overload
    def save(
        self,
        step: SupportsIndex,
        state: Mapping[str, Any],
        metrics: Mapping[str, SupportsFloat] | None = None,
        files: Any = (),
        if_exists: _IfExists = "error",
        *,
        metadata: Mapping[str, str] | None = None,
        rewind: bool = False,
        wait: Literal[False],
        copy: bool = True,
    ) -> Job: ...

    def save(
        self,
        step: SupportsIndex,
        state: Mapping[str, Any],
        metrics: Mapping[str, SupportsFloat] | None = None,
        files: Any = (),
        if_exists: _IfExists = "error",
        *,
        metadata: Mapping[str, str] | None = None,
        rewind: bool = False,
        wait: bool = True,
        copy: bool = True,
    ) -> Checkpoint | Job | None:
        """Commits `state` as checkpoint `step`, whole or not at all, and then prunes.

        `state` maps names to models, optimizers, random generators and any other values. `files`
        lists paths, objects with save_pretrained(), and dicts from names to those or to bytes.
        Each of the `metrics` is a number, a NumPy scalar or a tensor of one element. `metadata`
        holds strings to record, such as an experiment's id. `if_exists` is "error", "skip" or
        "overwrite". Saving below the newest step needs `rewind`, which moves the later ones aside.

        Returns the checkpoint, or None if another writer has removed it already.

        With wait=False it returns a Job once it has a snapshot. Adding copy=False skips the
        snapshot: leave the state unchanged until job.wait_captured(), which a torch optimizer in
        the state calls by itself before its next step.
        """
        with self._collective("save()" if wait else "save(wait=False)"):
            step, flags = arguments.step(step), _save_flags(if_exists, rewind)
            if wait and not copy:
                raise invalid("copy=False is for background saves; add wait=False")
            if self._background:
                self._background.warn_if_unguarded()
                self._background.before_save()
            with self._contents(state, metrics, files, copy) as contents:
                contents.set_metadata(metadata)
                if contents.unsaved:
                    self._earlier.warned_of_unsaved = True
                    _native.logger.warning("%s", contents.unsaved)
                if not wait:
                    return self._start_background_save(step, contents, flags)
                if self._handle.group.agree(contents.needs_folder):
                    with self._handle.begin(step, flags) as staging:
                        contents.write(Path(staging.path))
                        contents.complete(Path(staging.path))
                        staging.commit(contents)
                else:
                    self._handle.save(step, contents, flags)
            self._drain_if_exiting()
            again = self._reopener
            return again.find_saved(step) if again.remote else find(self._handle, step)

    def wait(self) -> None:
        """Waits for the background save and the uploads, and raises a failure of either.

        That of a save is raised once, here or by its Job. A failed upload is tried again.
        """
        if self._background:
            self._background.wait()

    @contextlib.contextmanager
    def stage(
        self,
        step: SupportsIndex,
        state: Mapping[str, Any] | None = None,
        metrics: Mapping[str, SupportsFloat] | None = None,
        files: Any = (),
        if_exists: _IfExists = "error",
        *,
        metadata: Mapping[str, str] | None = None,
        rewind: bool = False,
    ) -> Iterator[Path]:
        """Like save(), with a folder to write more into: `with run.stage(step) as folder`.

        Leaving the block commits, unless by an exception. Each NAME.safetensors in the folder
        becomes an item, and any other file an attached one. Do not change `state` in the block.
        """
        with contextlib.ExitStack() as stack:
            with self._collective("stage()"):
                step, flags = arguments.step(step), _save_flags(if_exists, rewind)
                if self._background:
                    self._background.before_save()
                given = {} if state is None else state
                contents = stack.enter_context(self._contents(given, metrics, files))
                contents.set_metadata(metadata)
                staging = stack.enter_context(self._handle.begin(step, flags))
                folder, group = Path(staging.path), self._handle.group
                contents.write(folder)
            try:
                yield folder
            except BaseException:
                with group.collective("stage()"):
                    raise
            with group.collective("stage()"):
                group.agree()  # Every rank has written its files.
                contents.complete(folder)
                staging.commit(contents)
        self._drain_if_exiting()

    def should_save(self, step: SupportsIndex) -> bool:
        """Whether a save is due at `step`, by the cadence or by request_save(). It does no I/O."""
        with self._collective("should_save()", confirm=False):  # One exchange for each step.
            return self._handle.should_save(arguments.step(step))

    def request_save(self) -> None:
        """Makes a save due until one succeeds. Safe in a signal handler, even after close()."""
        self._requested = True
        with contextlib.suppress(Error):
            self._handle.request_save()

    def close(self) -> None:
        """Calls wait(), and closes the run. Checkpoint and Job objects stay usable."""
        with self._handle:
            self.wait()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.close()
            return
        with self._handle:
            if self._background:
                self._background.wait_and_log()

    def __repr__(self) -> str:
        settings = {name: arguments.word_of(name, value) for name, value in self._settings.items()}
        settings |= {"also": self._also, "weights": self._weights, "per_rank": self._per_rank}
        if self.remote == self._path:
            del settings["remote"]
        given = {name: value for name, value in settings.items() if value or value == ""}
        shown = "".join(f", {name}={value!r}" for name, value in sorted(given.items()))
        return f"Run({str(self._path)!r}{shown})"

    def _repr_html_(self) -> str:
        """A table of the checkpoints, for notebooks. It also works once the run is closed."""
        try:
            with (
                self._reopener.open() if self._handle.closed else contextlib.nullcontext() as other
            ):
                verdicts = (other or self._handle).plan()
        except Error as error:
            return notebook.message(repr(self), str(error))
        return notebook.table(repr(self), verdicts, self._settings.get("metric"))

    def _collective(
        self, call: str, confirm: bool = True
    ) -> contextlib.AbstractContextManager[None]:
        self._refuse_during_async_save(call)
        if self._rank_and_ranks is None:
            group = group_of(self._group_option)
            if group.ranks > 1:
                self._handle = self._handle.shared_by(group, self._options)
                if self._requested:
                    self._handle.request_save()
            self._rank_and_ranks = group.rank, group.ranks
        if self.remote:
            self._own_background()  # Even a resume may go on with earlier uploads.
        return self._handle.group.collective(call, confirm)

    def _refuse_during_async_save(self, call: str) -> None:
        """The two would share one channel, in an order that differs from rank to rank."""
        thread = self._dcp_thread
        if thread is None or thread is threading.current_thread():
            return
        thread.join(0.1)  # After a failure that torch keeps from the writer, it is about to end.
        if thread.is_alive() and self._dcp_thread is thread:
            raise invalid(
                f"{call} cannot be called while a dcp.async_save() on this run is pending; wait "
                "for its future, or use save(wait=False)"
            )

    def _contents(self, state: Any, metrics: Any, files: Any, copy: bool = True) -> SaveContents:
        group, is_rank_0 = self._handle.group, self.rank == 0
        contents = SaveContents(
            state,
            metrics,
            files,
            self._weights,
            self._per_rank,
            group,
            self._earlier,
            copy,
            self._watcher,
        )
        for name in self._per_rank if is_rank_0 and state else ():
            if name not in state:  # After a typo, every rank would resume with rank 0's.
                _native.logger.warning('per_rank names "%s", which is not in the state', name)
        return contents

    def _start_background_save(self, step: int, contents: SaveContents, flags: int) -> Job:
        contents.attach_generated_files(self._handle.group)
        started = self._own_background().start(step, contents, flags, contents.borrow_plan)
        self._drain_if_exiting()
        return Job(started, step, self._find_saved)

    def _own_background(self) -> Background:
        if self._background is None or self._background.process != os.getpid():
            self._background = Background(self, self._handle, uploads=bool(self.remote))
        return self._background

    def _close_leaving_uploads(self) -> None:
        """For a caller that opens the run again, whose next save goes on with them."""
        with self._handle:
            if self._background:
                self._background.wait_for_save()
                self._handle.stop_uploads()

    def _drain_if_exiting(self) -> None:
        """After a save in an exit handler, nothing else would wait while Python still runs."""
        if self.remote and exiting.has_begun():
            self.wait()

    def _find_saved(self, step: int) -> Checkpoint | None:
        return self._reopener.find_saved(step)

    @property
    def _reopener(self) -> Reopener:
        return Reopener(self._path, self._options, self._settings, exports=self.rank == 0)


def _save_flags(if_exists: str, rewind: bool) -> int:
    return arguments.parse_word("if_exists", if_exists) | (c.SAVE_REWIND if rewind else 0)
