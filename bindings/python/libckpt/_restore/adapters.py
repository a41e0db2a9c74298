"""Reads the files of adapters, of a base model, or of both, for a model with adapters."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._native import logger
from .._native.errors import failure
from .._state.modules import is_a
from .._state.pretrained.models import is_peft, is_pretrained
from .._state.pretrained.peft import merged_adapter, saved_tensors
from . import adapter_configs, huggingface, models
from .files import ADAPTER_CONFIG, File
from .supplies import Held, Reading, Supplies, origins_of, stand_ins

_FILE_PREFIX = "base_model.model."
# The children in which PEFT's layers keep what they have replaced.
_ORIGINALS = ("base_layer", "original_module", "token_adapter")


class Adapted:
    def __init__(self, model: Any, entries: Mapping[str, Any]) -> None:
        self._model, self._entries = model, entries
        self._base = model.get_base_model() if is_peft(model) else model
        prefix = ""
        if is_peft(model):
            prefix = "base_model." if model.base_model is self._base else _FILE_PREFIX
        self._originals: dict[str, str] = {}  # The entry for each name of the base model.
        self._copies: dict[str, str] = {}  # The name in the base of each entry of modules_to_save.
        for name in (name for name in entries if name.startswith(prefix)):
            match _base_name(self._base, name.removeprefix(prefix)):
                case base_name, True:
                    self._copies[name] = base_name
                case base_name, False:
                    self._originals[base_name] = name
        self._base = models.plain(self._base)

    def read(self, sources: Sequence[tuple[File, Held]], base_prefix: str | None) -> list[Reading]:
        """A reading for each file that is needed, of which the later ones win."""
        readings, adapters = [], {}
        for file, held in sources:
            names = {name for name, _ in held}
            if self._is_adapter(names, file):
                adapters[file.adapter or ""] = file, held
            elif any(name in self._entries and name not in self._originals for name in names):
                self._warn_of_other_configs(file)
                return [Reading([*held])]
            else:
                readings.append(self._read_base(held, base_prefix))
        for place, adapter in self._assign(adapters, has_base=bool(readings)).items():
            readings.append(self._read_adapter(*adapters[place], adapter))
        self._require_unmerged()
        return readings

    def _is_adapter(self, names: set[str], file: File) -> bool:
        """Unless the caller has renamed its tensors to what they are in memory."""
        strays = {_short(name) for name in names - self._entries.keys()}
        if file.adapter is not None or not strays:
            return bool(strays)
        ordinary = {*self._originals.values(), *self._copies}
        keys = (pair for each in self._model.peft_config for pair in self._keys(each).items())
        return any(key in strays and name not in ordinary for key, name in keys)

    def _keys(self, adapter: str) -> dict[str, str]:
        """The entry for each name that PEFT saves for `adapter`."""
        given = stand_ins(
            {name: getattr(each, "shape", ()) for name, each in self._entries.items()}
        )
        saved = saved_tensors(self._model, adapter, given, save_embedding_layers=False)
        keys = {_short(key): name for key, name in origins_of(saved, given).items()}
        # Of a learned prompt it saves the output, which is the weight only without an encoder.
        encoder = f"prompt_encoder.{adapter}."
        for name in (name for name in self._entries if name.startswith(encoder)):
            keys[name.removeprefix(encoder).replace("embedding.weight", "prompt_embeddings")] = name
        return keys

    def _assign(self, files: Mapping[str, tuple[File, Held]], *, has_base: bool) -> dict[str, str]:
        """The adapter that takes the file in each subfolder, or at the top."""
        names = list(self._model.peft_config)
        pairs = {place: place for place in files if place in names}
        free = [name for name in names if name not in pairs]
        if len(files) == 1 and not pairs and not has_base:  # Beside one, it may be anyone's.
            pairs = {place: self._lone_or_active(free) for place in files}
        elif "" in files and free:
            pairs[""] = "default" if "default" in free else self._lone_or_active(free)
        left = [str(file.folder.path) for place, (file, _) in files.items() if place not in pairs]
        if left:
            message = f"the model has no adapter for {', '.join(left)} (it has {', '.join(names)})"
            if not pairs and not has_base:
                raise failure("mismatch", f"{message}; restore from one of those folders")
            logger.warning("%s, so that is not restored", message)
        return pairs

    def _lone_or_active(self, names: list[str]) -> str:
        active = self._model.active_adapters
        active = active() if callable(active) else active
        chosen = names if len(names) == 1 else [name for name in names if name in active]
        if len(chosen) != 1:
            raise failure(
                "mismatch",
                f"the stored adapter could be for any of {', '.join(names)}; choose one with "
                "set_adapter()",
            )
        return chosen[0]

    def _read_adapter(self, file: File, held: Held, adapter: str) -> Reading:
        stored, where = file.folder.json(ADAPTER_CONFIG), file.folder.path
        if stored is None:
            logger.warning(
                '%s has no %s, so nothing shows that the adapter "%s" has the same scaling',
                *(where, ADAPTER_CONFIG, adapter),
            )
        elif difference := self._difference(stored, adapter):
            raise failure("mismatch", f"{where}: {difference}; build it from the stored config")
        keys = self._keys(adapter)
        # Embeddings may be saved along, and the base model's names may have changed since.
        known = self._originals | {_short(name): name for name in self._entries} | keys
        rename = huggingface.renamer(self._base) if is_pretrained(self._base) else None

        def entry(name: str) -> str:
            key = _short(name)
            if key not in known and rename and not (new := rename(key)).converter:
                key = new.name
            return known.get(key, name)

        leaves = frozenset(self._entries.keys() - keys.values())
        return Reading([(entry(name), each) for name, each in held], leaves)

    def _difference(self, stored: Any, adapter: str) -> str | None:
        return adapter_configs.difference(stored, self._model.peft_config[adapter], adapter)

    def _warn_of_other_configs(self, file: File) -> None:
        for adapter in self._model.peft_config:
            stored = file.folder.child(adapter).json(ADAPTER_CONFIG)
            stored = stored or file.folder.json(ADAPTER_CONFIG)
            if stored and (difference := self._difference(stored, adapter)):
                logger.warning("%s: %s, so its outputs will differ", file.folder.path, difference)

    def _read_base(self, held: Held, base_prefix: str | None) -> Reading:
        entries = {name: self._entries[entry] for name, entry in self._originals.items()}
        base = huggingface.read(self._base, entries, held, base_prefix)
        supplies: Supplies = [
            (self._originals.get(name, name), each) for name, each in base.supplies
        ]
        by_entry, ties = dict(supplies), models.ties(self._model, self._entries)
        if not by_entry.keys().isdisjoint(self._entries):
            for adapter, config in self._model.peft_config.items():
                adapter_configs.check_new_base(config, adapter)
        for copy, name in self._copies.items():
            origins = ties.get(self._originals.get(name, ""), ())
            supplies += [(copy, by_entry[each]) for each in origins if each in by_entry][:1]
        leaves = self._entries.keys() - self._originals.values() - self._copies.keys()
        harmless = {self._originals.get(name, name) for name in base.harmless}
        harmless.update(copy for copy, name in self._copies.items() if name in base.harmless)
        return Reading(supplies, frozenset(leaves), frozenset(harmless))

    def _require_unmerged(self) -> None:
        if merged := merged_adapter(self._model):
            raise failure(
                "mismatch",
                f'the adapter "{merged}" is merged into the base model, so neither can be '
                "restored alone; call unmerge_adapter() first",
            )


def _short(name: str) -> str:
    """A file has the names of a PeftModel, or those of the model in it."""
    return name.removeprefix(_FILE_PREFIX)


def _base_name(module: Any, name: str) -> tuple[str, bool] | None:
    """What an entry is called without adapters, and whether it is a copy. None if it is theirs."""
    kept, is_copy, parts = [], False, iter(name.split("."))
    for part in parts:
        module = models.plain(module) if module is not None else None
        is_layer = is_a(module, "peft.tuners.tuners_utils", "BaseTunerLayer")
        if not is_layer and not is_a(module, "peft.utils.other", "AuxiliaryTrainingWrapper"):
            kept.append(part)
        elif part == "modules_to_save":
            module, part, is_copy = module.modules_to_save, next(parts), True  # noqa: PLW2901
        elif part not in _ORIGINALS:
            return None
        module = module._modules.get(part) if module is not None else None
    return ".".join(kept), is_copy
