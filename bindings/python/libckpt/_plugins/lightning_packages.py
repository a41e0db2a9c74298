"""Finds a module in each of Lightning's two packages."""

import contextlib
import importlib
from collections.abc import Iterable
from typing import Any


def installed_modules(packages: Iterable[str], name: str) -> list[Any]:
    """That module of each installed Lightning, whose two packages share no class."""
    modules = []
    for package in packages:
        with contextlib.suppress(ImportError):
            modules.append(importlib.import_module(f"{package}.{name}"))
    return modules


def fabric_modules(name: str) -> list[Any]:
    modules = installed_modules(("lightning.fabric", "lightning_fabric"), name)
    if not modules:
        raise ImportError("libckpt.lightning needs Lightning; run `pip install lightning`")
    return modules
