"""The public names and signatures are a promise: public_names.txt may only gain lines."""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import libckpt
from libckpt._files.safe_open import Slice


def signature(function):
    """Names, kinds and defaults. Annotations may improve."""
    full = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in full.parameters.values()]
    return str(inspect.Signature(bare))


def members(cls):
    """What the class and its bases in libckpt define."""
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("libckpt")]
    found = {name: value for base in ours for name, value in vars(base).items()}
    if dataclasses.is_dataclass(cls):
        found |= {field.name: None for field in dataclasses.fields(cls)}
    if dataclasses.is_dataclass(cls) or cls in (libckpt.Job, Slice):
        del found["__init__"]  # Only libckpt makes these.
    return {name: found[name] for name in sorted(found) if name == "__init__" or name[0] != "_"}


def describe(name, value):
    value = getattr(value, "__func__", value)
    if inspect.isfunction(value):
        yield name + signature(value)
        return
    yield name
    if inspect.isclass(value):
        for member, inner in members(value).items():
            yield from describe(f"{name}.{member}", inner)


def public_lines():
    modules = [each.name for each in pkgutil.iter_modules(libckpt.__path__) if each.name[0] != "_"]
    for prefix in ["libckpt", *(f"libckpt.{module}" for module in sorted(modules))]:
        module = importlib.import_module(prefix)
        for name in sorted(module.__all__):
            yield from describe(f"{prefix}.{name}", getattr(module, name))
    yield from describe("libckpt.safe_open.get_slice()", Slice)


def test_the_public_names_and_signatures_are_those_promised():
    promised = Path(__file__).with_name("public_names.txt").read_text().splitlines()
    assert list(public_lines()) == promised


def test_the_package_shows_nothing_else():
    shown = {name for name, value in vars(libckpt).items() if not inspect.ismodule(value)}
    assert {name for name in shown if name[0] != "_"} == set(libckpt.__all__)
