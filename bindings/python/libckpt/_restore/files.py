"""Chooses and opens the weights files that a source has for a target."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._files.checkpoint import Checkpoint, stored_place
from .._files.sources import Source, download_if_needed, open_source
from .._native import Reader
from .._native import constants as c
from .._native.errors import Error, failure
from .._state.pretrained import sentence
from .._state.pretrained.models import Part, has_adapters, is_diffusers, is_sentence_model
from . import models
from .folder import Folder

ADAPTER_CONFIG = "adapter_config.json"


class File(NamedTuple):
    reader: Reader
    source: str  # For messages.
    folder: Folder  # Where its configs are.
    prefix: str = ""  # The path of the module that it is for, within the model.
    adapter: str | None = None  # If it is named as an adapter's file: its subfolder, or "".


def fetch(source: Source, target: Any) -> Source:
    """`source`, or the folder into which its files for `target` are downloaded."""
    return download_if_needed(source, side_files=is_sentence_model(models.inner(target)))


@contextlib.contextmanager
def opened(source: Source, item: str | None, target: Any) -> Iterator[list[File]]:
    source = fetch(source, target)
    with contextlib.ExitStack() as stack:
        files = []
        for file in _several(source, item, target):
            files.append(file)
            stack.enter_context(file.reader)
        if not files:
            files.append(_only(source, item, target))
            stack.enter_context(files[0].reader)
        yield files


def not_adapted(where: object, target: Any) -> Error:
    return failure(
        "mismatch",
        f"{where} holds a PEFT adapter, and the {type(models.inner(target)).__name__} has none; "
        "add one with that config, or use PeftModel.from_pretrained()",
    )


def _is_adapted(target: Any) -> bool:
    return any(has_adapters(module) for _, module in models.library_models(target))


def _only(source: Source, item: str | None, target: Any) -> File:
    try:
        reader = open_source(source, item)
    except FileNotFoundError:
        if _is_folder(source) and not item and _adapter_folders(Folder.of(source)):
            raise not_adapted(source, target) from None
        raise
    folder = Folder.of(source) if _is_adapted(target) else Folder(Path())  # Only they have configs.
    if folder.checkpoint is not None and f"{item}.export" in folder.names():
        folder = folder.child(f"{item}.export")
    return File(reader, os.fsdecode(source), folder, _places(models.inner(target), None)[""])


def _is_folder(source: Source) -> bool:
    return isinstance(source, Checkpoint) or stored_place(source).is_dir()


def _several(source: Source, item: str | None, target: Any) -> Iterator[File]:
    """The files that the libraries name or place in their own ways. None if the usual one does."""
    model, adapted = models.inner(target), _is_adapted(target)
    special = adapted or is_sentence_model(model) or is_diffusers(model)
    if not special or item not in (None, "model", "adapter_model") or not _is_folder(source):
        return
    top = Folder.of(source)
    if item and item not in _items(source, top):
        return
    for place, prefix in _places(model, top.json("modules.json")).items():
        folder = top.child(place)
        if item != "adapter_model" and (reader := _open_model(folder, model)):
            yield File(reader, str(top.path), folder, prefix)
        for name in ("", *_adapter_folders(folder)) if adapted else ():
            if reader := folder.child(name).open("adapter_model"):
                yield File(reader, str(top.path), folder.child(name), prefix, name)


def _items(source: Source, top: Folder) -> tuple[str, ...]:
    if top.checkpoint is not None:
        return top.checkpoint.items
    is_checkpoint = isinstance(source, Checkpoint) or _is_checkpoint_name(top.path.name)
    return ("model", "adapter_model") if is_checkpoint else ()


def _open_model(folder: Folder, model: Any) -> Reader | None:
    stem = "diffusion_pytorch_model" if is_diffusers(model) else "model"
    checkpoint = folder.checkpoint
    if checkpoint is not None and checkpoint._place == folder.path:
        roles = checkpoint._info.items
        others = roles.keys() - {stem, "adapter_model"}
        if "model" in others or any(roles[name] == c.ITEM_WEIGHTS for name in others):
            return open_source(checkpoint, None)
    return folder.open(stem) or folder.open("model")


def _adapter_folders(folder: Folder) -> list[str]:
    """A Trainer leaves its final adapter beside its checkpoints, which hold the same."""
    names = (name for name in sorted(folder.names()) if not _is_checkpoint_name(name))
    return [name for name in names if ADAPTER_CONFIG in folder.child(name).names()]


def _is_checkpoint_name(name: str) -> bool:
    return bool(re.fullmatch(r"checkpoint-\d+|last-checkpoint|\..*", name))


def _places(model: Any, modules: Any) -> dict[str, str]:
    """The module that the weights in each subfolder are for. `modules` is modules.json, if any."""
    if not is_sentence_model(model):
        return {"": ""}
    parts = list(sentence.parts(Part(model, models.entries_of(model))))
    if modules is None:
        return {"": parts[0][1].prefix if parts else ""}
    paths = _module_paths(modules)
    # The weights of a module that the model lacks are to be reported.
    places = {"": ""} | {path: f"{name}." for name, path in paths.items()}
    for usual, part in parts:
        if (path := paths.get(part.prefix.partition(".")[0])) is not None:
            route = re.sub(r"^\d+_[^/]*/", "", usual)
            places[f"{path}/{route}".strip("/")] = part.prefix
    return places


def _module_paths(modules: Any) -> Mapping[str, str]:
    try:
        paths = {each["name"]: "/".join(Path(each["path"]).parts) for each in modules}
    except (KeyError, TypeError):
        raise failure("damaged", "modules.json must list a name and a path for each") from None
    for path in paths.values():
        if path.startswith("/") or ".." in path.split("/"):
            raise failure("damaged", f'modules.json names "{path}", which is outside its folder')
    return paths
