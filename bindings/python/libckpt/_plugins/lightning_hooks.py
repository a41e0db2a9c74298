"""Having a Trainer that uses the plug-in fall back from a damaged last checkpoint.

Lightning tells a CheckpointIO neither what a file is loaded for nor who the other ranks are, and
takes a dangling link for a fresh start before it asks for any file. So it does with any last
checkpoint in a store. Some of its private methods are therefore wrapped here. For a Trainer without
the plug-in, the wrappers only pass the call on.
"""

import functools
import itertools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _native
from .._native import logger
from .._native.errors import Error, failure
from .._state.optimizers.matching import match_layouts
from .._stores import Place, Url
from .lightning_last import Fit, owner_record, place, replace_damaged, substitutes, temporary_name
from .lightning_lineage import Lineage, read_outline
from .lightning_packages import installed_modules
from .lightning_pickles import is_pickle

_Load = Callable[[Any], None]
_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def install() -> None:
    for module in installed_modules(_PACKAGES, "trainer.connectors.checkpoint_connector"):
        _wrap(module, "_CheckpointConnector", "_parse_ckpt_path", _parse_ckpt_path)
        _wrap(module, "_CheckpointConnector", "resume_start", _resume_start)
        _wrap(module, "_CheckpointConnector", "restore_optimizers", _restore_optimizers)
        _wrap(module, "ModelCheckpoint", "_link_checkpoint", _link_checkpoint)
        _wrap(module, "ModelCheckpoint", "file_exists", _file_exists)
        _wrap(module, "ModelCheckpoint", "_should_remove_checkpoint", _should_remove_checkpoint)


def _wrap(module: Any, class_name: str, method: str, hook: Callable[..., Any]) -> None:
    owner: Any = getattr(module, class_name, None)
    if not hasattr(owner, method):
        logger.warning(
            "this Lightning has no %s.%s, so a fit may not fall back from a damaged last.ckpt; "
            "upgrade libckpt",
            class_name,
            method,
        )
        return
    original, static = getattr(owner, method), isinstance(vars(owner).get(method), staticmethod)

    @functools.wraps(original)
    def wrapper(first: Any, *arguments: Any, **keywords: Any) -> Any:
        given = (first, *arguments, *keywords.values())
        trainer = getattr(first, "trainer", None) or next(filter(_is_trainer, given))
        fit = _fit_of(trainer)
        if fit is None:
            return original(first, *arguments, **keywords)
        return hook(functools.partial(original, first), trainer, fit, *arguments, **keywords)

    setattr(owner, method, staticmethod(wrapper) if static else wrapper)


def _is_trainer(argument: Any) -> bool:
    return hasattr(argument, "strategy")


def _fit_of(trainer: Any) -> Fit | None:
    plugin = trainer.strategy.checkpoint_io
    plugin = getattr(plugin, "checkpoint_io", plugin)  # As AsyncCheckpointIO holds another.
    fit = getattr(plugin, "_fit", None)
    return fit if isinstance(fit, Fit) else None


def _savers(trainer: Any) -> list[Any]:
    return [each for each in trainer.checkpoint_callbacks if hasattr(each, "CHECKPOINT_NAME_LAST")]


def _is_named_last(saver: Any, file: Place) -> bool:
    stem, ending = map(re.escape, (saver.CHECKPOINT_NAME_LAST, saver.FILE_EXTENSION))
    version = re.escape(saver.CHECKPOINT_JOIN_CHAR) + r"v\d+"
    return re.fullmatch(f"{stem}({version})?{ending}", file.name) is not None


def _is_dangling(file: Place) -> bool:
    return file.is_symlink() and not file.exists()


def _parse_ckpt_path(
    original: Any, trainer: Any, fit: Fit, state_fn: Any, ckpt_path: Any, *rest: Any, **more: Any
) -> Any:
    """Lets "last" also choose a dangling link, or a file in a store."""
    # With an OnExceptionCheckpoint, a fit takes None for "last".
    on_exception = any(hasattr(each, "ckpt_path") for each in trainer.checkpoint_callbacks)
    wants_last = ckpt_path == "last" or (ckpt_path is None and state_fn == "fit" and on_exception)
    times: dict[str, float] = {}
    for saver in _savers(trainer) if wants_last else ():
        times |= _overlooked(saver, trainer, fitting=state_fn == "fit")
    if not times:
        return original(state_fn, ckpt_path, *rest, **more)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*there is no last checkpoint")
        chosen = original(state_fn, ckpt_path, *rest, **more)
    if chosen:
        times.setdefault(chosen, _time_of(place(chosen)))
    return max(times, key=times.__getitem__)


def _overlooked(saver: Any, trainer: Any, *, fitting: bool) -> dict[str, float]:
    """When each last checkpoint that Lightning would not find was written."""
    folder = place(saver._ModelCheckpoint__resolve_ckpt_dir(trainer))
    if isinstance(folder, Url):
        # Its clock may count whole seconds. Of equal ones, the highest version is to come first.
        objects = sorted(folder.objects(), key=lambda each: (len(each.name), each.name))
        files = {folder / each.name: each.time for each in objects[::-1] if not each.is_folder}
        return {str(file): time for file, time in files.items() if _is_named_last(saver, file)}
    listed = folder.iterdir() if fitting and folder.is_dir() else ()
    links = [file for file in listed if _is_named_last(saver, file) and _is_dangling(file)]
    return {str(link): link.lstat().st_mtime for link in links}


def _time_of(file: Place) -> float:
    if isinstance(file, Path):
        return file.stat().st_mtime
    return next((each.time for each in file.parent.objects() if each.name == file.name), 0)


def _file_exists(original: Any, _: Any, fit: Fit, filepath: Any, trainer: Any) -> Any:
    """Lightning's filesystem remembers listings, and does not see what the plug-in writes."""
    if not isinstance(file := place(filepath), Url):
        return original(filepath, trainer)
    return _on_any_rank(trainer, trainer.is_global_zero and file.is_file())


def _should_remove_checkpoint(
    original: Any, _: Any, fit: Fit, trainer: Any, previous: str, current: str
) -> bool:
    """Lightning spares the file that was resumed, and another folder's, only on a local disk."""
    if not original(trainer, previous, current):
        return False
    if not isinstance(file := place(previous), Url):
        return True
    (saver,) = original.args
    is_ours = file.text.startswith(f"{place(saver.dirpath)}/")
    return is_ours and not (trainer.ckpt_path and place(trainer.ckpt_path) == file)


def _link_checkpoint(original: Any, trainer: Any, fit: Fit, filepath: str, linkpath: str) -> None:
    """Lightning deletes the link before it makes the next, and a kill between them loses it."""
    if os.path.abspath(filepath) == os.path.abspath(linkpath):
        original(filepath, linkpath)
        return
    last = Path(place(linkpath))  # Lightning makes links only on a local disk.
    original(filepath, os.fspath(temporary_name(last)))
    if trainer.is_global_zero:
        fit.claim(last)
        temporary_name(last).replace(last)
        if last.exists():  # An asynchronous save may not have made the file yet.
            _native.sync(last)
    trainer.strategy.barrier()


def _resume_start(
    original: Any, trainer: Any, fit: Fit, checkpoint_path: Any = None, *rest: Any, **more: Any
) -> None:
    """Loads the checkpoint or its substitute, and starts a lineage that goes on from there."""
    fitting = trainer.state.fn == "fit"
    if not checkpoint_path:
        original(checkpoint_path, *rest, **more)
        if fitting:
            step = trainer.global_step  # Not 0 if this Trainer has fitted before.
            fit.lineage = Lineage.after(fit.lineage if step else None, step)
        return

    def load(path: Any) -> None:
        original(path, *rest, **more)

    if fitting:
        problem = _try_load(load, checkpoint_path)
        if _on_any_rank(trainer, problem is not None):
            _fall_back(trainer, load, checkpoint_path, problem)
    else:
        load(checkpoint_path)
    outline = read_outline(place(trainer.ckpt_path))
    fit.lineage = (
        Lineage.after(outline.lineage, outline.step) if outline else Lineage.after(None, 0)
    )


def _restore_optimizers(original: Any, trainer: Any, _fit: Fit) -> None:
    """A file keeps no strides, as a pickle does."""
    original()
    for optimizer in trainer.optimizers:
        match_layouts(optimizer)


def _try_load(load: _Load, path: Any) -> Error | None:
    """Returns the error if the file is damaged, and raises any other."""
    try:
        load(path)
    except Error as error:
        file = place(path)
        if error.status == "not_found" and isinstance(file, Path) and _is_dangling(file):
            return failure("damaged", f"{file}: is a link to {file.readlink()}, which is gone")
        if error.status not in ("damaged", "wrong_format", "limit") or is_pickle(file):
            raise
        return error
    return None


def _on_any_rank(trainer: Any, holds: bool) -> bool:
    return bool(trainer.strategy.reduce_boolean_decision(holds, all=False))


def _fall_back(trainer: Any, load: _Load, given: Any, problem: Error | None) -> None:
    last = place(given)
    cause = problem or failure("damaged", f"{last}: is damaged on another rank")
    found = None
    if trainer.is_global_zero and _is_last(trainer, last):
        found = substitutes(last)
    found = trainer.strategy.broadcast(found)
    if found is None:
        raise cause
    for name, step in found:
        sound = last.with_name(name)
        if _loads_on_all_ranks(trainer, load, sound):
            outcome = _take_over(trainer, given, sound, damaged_here=problem is not None)
            if trainer.is_global_zero:
                logger.warning("%s; resuming from %s, at step %d%s", cause, sound, step, outcome)
            return
    raise failure(
        "damaged",
        f"{cause}; no sound checkpoint beside it is known to be of the same fit, so name one as "
        "ckpt_path, or delete it to start afresh",
    ) from problem


def _is_last(trainer: Any, file: Place) -> bool:
    named = re.fullmatch(r"last(-v\d+)?\.ckpt", file.name) or owner_record(file).exists()
    return bool(named) or any(_is_named_last(saver, file) for saver in _savers(trainer))


def _loads_on_all_ranks(trainer: Any, load: _Load, file: Place) -> bool:
    try:
        problem: Exception | None = _try_load(load, os.fspath(file))
    except FileNotFoundError as error:  # The ranks may not share the folder.
        problem = error
    if problem:
        logger.warning("%s; it cannot take the place of the last checkpoint", problem)
    return not _on_any_rank(trainer, problem is not None)


def _take_over(trainer: Any, given: Any, sound: Place, *, damaged_here: bool) -> str:
    """Leaves files and callbacks as if `sound` had been the last checkpoint. Says what it moved."""
    last, connector = place(given), trainer._checkpoint_connector
    folder = last.parent.resolve()
    savers = [each for each in _savers(trainer) if each.save_last]
    here = trainer.strategy.broadcast([place(each.dirpath).resolve() == folder for each in savers])
    savers = list(itertools.compress(savers, here))
    if not savers:  # It is another run's folder, which this fit has no business changing.
        return ""
    # Else the next one would be last-v1.ckpt, if `sound` was saved before the first last.ckpt.
    stored = connector._loaded_checkpoint.get("callbacks", {})
    states = [(each, stored[each.state_key]) for each in savers if each.state_key in stored]
    if all(os.path.basename(state.get("last_model_path", "")) != last.name for _, state in states):
        for saver, state in states[:1]:
            state["last_model_path"] = os.path.join(saver.dirpath, last.name)
    # ModelCheckpoint never deletes the file that it takes to be the one resumed from.
    connector._ckpt_path = given
    aside = replace_damaged(last, sound) if trainer.is_global_zero and damaged_here else None
    trainer.strategy.barrier()
    return f"; the damaged file is now {aside}" if aside else ""
