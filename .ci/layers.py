"""Checks the order of the folders, in C and in Python. Usage: layers.py BUILD_FOLDER.

The order is that of the tables in doc/development.md, so that the page cannot go out of date. A
folder may use only itself and those listed before it, and no files may use each other in a cycle.
Only lib/base and lib/os may use the system's own headers, or its threads.
"""

import ast
import graphlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

PAGE = Path("doc/development.md")
LIBRARY = Path("lib")
PACKAGE = Path("bindings/python/libckpt")

# Those of ISO C, the compiler and the dependencies, and two of POSIX that only compare strings.
PORTABLE_HEADER = re.compile(
    r"(assert|ctype|errno|float|inttypes|limits|locale|math|std\w+|string|time"
    r"|\w+intrin|arm_neon|cpuid|curl/curl|jansson|zlib|fnmatch|strings)\.h"
)

# For each file, the files that it uses, each with one name that it takes from there.
Uses = dict[Path, dict[Path, str]]


def includes() -> Uses:
    pattern = re.compile(r'^#\s*include "([^"]+)"', re.MULTILINE)
    return {
        file: {
            found.resolve().relative_to(Path.cwd()): name
            for name in pattern.findall(file.read_text())
            for found in (file.parent / name, LIBRARY / name)
            if found.exists()
        }
        for file in sorted(LIBRARY.rglob("*.[ch]"))
    }


def calls(build: Path) -> Uses:
    """From the objects, since a call of a public function needs no include that would show it."""
    objects = {
        (build / entry["file"]).resolve(): build / entry["output"]
        for entry in json.loads((build / "compile_commands.json").read_text())
    }
    # A file that stands in for a feature is not compiled beside it.
    files = [file for file in sorted(LIBRARY.rglob("*.c")) if file.name != "absent.c"]
    sources = {file: objects[file.resolve()] for file in files}
    homes = {name: file for file in sources for name in symbols(sources[file], "--defined-only")}
    return {
        file: {homes[name]: name for name in symbols(built, "--undefined-only") if name in homes}
        for file, built in sources.items()
    }


def symbols(built: Path, which: str) -> list[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", which, str(built)]
    return subprocess.check_output(command, text=True).split()


def imports() -> Uses:
    return {file: dict(imports_of(file)) for file in sorted(PACKAGE.rglob("*.py"))}


def imports_of(file: Path) -> Iterator[tuple[Path, str]]:
    """Those inside functions and under TYPE_CHECKING count too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start = PACKAGE.parent
        if isinstance(node, ast.ImportFrom):
            start = file.parents[node.level - 1] if node.level else start
            start = start.joinpath(*(node.module or "").split("."))
        for alias in node.names:
            found = module_at(start.joinpath(*alias.name.split("."))) or module_at(start)
            if found and found != file:
                yield found, alias.name


def module_at(path: Path) -> Path | None:
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


def order_faults(uses: Uses, root: Path) -> Iterator[str]:
    """Files that lie directly in `root`, such as the public modules, come after every folder."""
    listed: Sequence[str] = re.findall(rf"^\| `{root.name}/(\w+)/` \|", PAGE.read_text(), re.M)
    folders = {file: file.relative_to(root).parts[0] for file in uses if file.parent != root}
    for folder in sorted(set(folders.values()) ^ set(listed)):
        yield f"{root / folder} must both exist and have a row in {PAGE}"
    ranks = {file: listed.index(name) for file, name in folders.items() if name in listed}
    for file, used in uses.items():
        for other, name in used.items():
            if ranks.get(other, len(listed)) > ranks.get(file, len(listed)):
                yield f"{file} uses {name} from {other}, whose folder comes later in {PAGE}"


def cycle_faults(uses: Mapping[Path, Mapping[Path, str]]) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        files = error.args[1][::-1]
        steps = (f"{uses[a][b]} from {b}" for a, b in zip(files, files[1:], strict=False))
        yield f"a cycle: {files[0]} uses " + ", which uses ".join(steps)


def system_faults() -> Iterator[str]:
    """The headers of lib/os bring in pthread.h, so its names are looked for too."""
    pattern = re.compile(r"^#\s*include <([^>]+)>|\b((?:pthread|PTHREAD)_\w+)", re.MULTILINE)
    for file in sorted(LIBRARY.rglob("*.[ch]")):
        if file.relative_to(LIBRARY).parts[0] in ("base", "os"):
            continue
        for header, name in pattern.findall(file.read_text()):
            if not PORTABLE_HEADER.fullmatch(header):
                yield f"{file} uses {header or name}, which is for lib/base and lib/os alone"


def main(build: str) -> int:
    faults = list(system_faults())
    for uses, root in (includes(), LIBRARY), (calls(Path(build)), LIBRARY), (imports(), PACKAGE):
        faults += [*order_faults(uses, root), *cycle_faults(uses)]
    for fault in dict.fromkeys(faults):
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
