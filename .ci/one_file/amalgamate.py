"""Writes the library as libckpt.c and libckpt.h. Usage: amalgamate.py CHECKOUT OUTPUT_FOLDER.

Each name that was local to a source gets that file's name as a prefix, since it may now meet one of
another file or of a system header. What the internal headers declare becomes static.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from c_names import DEFINE, File

INCLUDE = re.compile(r'\s*#\s*include "([^"]+)"')
PREAMBLE = """\
/*
 * libckpt as one file. It is generated, so make changes in libckpt's own sources.
 * It needs jansson and zlib. Define CKPT_S3 for s3://, which needs the headers of libcurl too.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#ifndef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#endif

#include "libckpt.h"

/* Once GCC inlines across the files, it warns of indexes in branches that cannot be taken. */
#pragma GCC diagnostic ignored "-Warray-bounds"

/* Some are for the tests, for s3:// or for another system. */
#define CKPT_INTERNAL static __attribute__((unused))
"""


def listed_sources(folder: Path) -> Iterator[Path]:
    """Those of meson, in its order."""
    text = (folder / "meson.build").read_text("utf-8")
    for source, subfolder in re.findall(r"'([\w/]+\.c)'|subdir\('([\w/]+)'\)", text):
        yield from [folder / source] if source else listed_sources(folder / subfolder)


class Amalgamation:
    def __init__(self, library: Path) -> None:
        self.library = library
        self.files = {path: File(path.read_text("utf-8")) for path in library.rglob("*.[ch]")}
        self.shared: set[str] = set()  # Functions and variables that the headers declare.
        # The prefix of each name to rename, in a file and in all that include it.
        self.renames: dict[Path, dict[str, str]] = {path: {} for path in self.files}
        taken: set[str] = set()
        for path in sorted(library.rglob("*.h")):
            file = self.files[path]
            names = file.local_names() | set(file.macros)
            self.renames[path] = dict.fromkeys(names & taken, self.prefix(path))
            taken |= names
            self.shared |= {n for each in file.declarations for n in each.declarators()} - names
        for path in sorted(library.rglob("*.c")):
            self.rename_locals(path, taken)

    def rename_locals(self, source: Path, taken: set[str]) -> None:
        headers = self.headers_of(source, set())
        for name in self.files[source].local_names():
            # A struct that a header mentions is opaque: the header's users know it by that name.
            mentions = [header for header in headers if name in self.files[header].tags]
            if name in taken or not (mentions or name.startswith("tag ckpt_")):
                for path in source, *mentions:
                    self.renames[path][name] = self.prefix(source)
            else:
                taken.add(name)

    def included(self, path: Path, directive: str) -> Path | None:
        if found := INCLUDE.match(directive):
            places = (path.parent / found[1]).resolve(), self.library / found[1]
            return next((place for place in places if place in self.files), None)
        return None

    def headers_of(self, path: Path, found: set[Path]) -> set[Path]:
        for line in self.files[path].directives:
            if (header := self.included(path, line[0])) and header not in found:
                found.add(header)
                self.headers_of(header, found)
        return found

    def prefix(self, path: Path) -> str:
        return re.sub(r"\W", "_", str(path.relative_to(self.library))) + "_"

    def prefixes(self, path: Path) -> dict[str, str]:
        paths = [*sorted(self.headers_of(path, set())), path]
        return {name: prefix for each in paths for name, prefix in self.renames[each].items()}

    def linkage_edits(self, path: Path) -> Iterator[tuple[int, int, str]]:
        for each in self.files[path].declarations:
            if "static" not in each.words and self.shared.intersection(each.declarators()):
                start = each.head[0].start
                is_extern = each.head[0].text == "extern"
                yield start, start + is_extern * len("extern "), "CKPT_INTERNAL "

    def directive_edits(self, path: Path, seen: set[Path]) -> Iterator[tuple[int, int, str]]:
        # A header that a condition has let in must come again after that condition.
        scopes = [seen]
        for line in self.files[path].directives:
            word = re.findall(r"\w+", line[0])[0]
            if word in ("elif", "else", "endif"):
                scopes.pop()
            if word in ("if", "ifdef", "ifndef", "elif", "else"):
                scopes.append(set(scopes[-1]))
            if header := self.included(path, line[0]):
                yield *line.span(), self.header(header, scopes[-1])
            elif re.match(r'\s*#\s*(pragma once|include ["<]libckpt(/store)?\.h)', line[0]):
                yield *line.span(), ""
            elif path.suffix == ".c" and (macro := DEFINE.match(line[0])):
                yield line.start(), line.start(), f"#undef {macro[1]}\n"

    def text(self, path: Path, seen: set[Path]) -> str:
        edits = [*self.linkage_edits(path), *self.directive_edits(path, seen)]
        title = f"\n/**** lib/{path.relative_to(self.library)} ****/\n"
        return title + self.files[path].edited(self.prefixes(path), edits)

    def header(self, path: Path, seen: set[Path]) -> str:
        if path in seen:
            return ""
        seen.add(path)
        guard = self.prefix(path).upper()
        return f"#ifndef {guard}\n#define {guard}\n{self.text(path, seen)}#endif"

    def source(self, path: Path, seen: set[Path]) -> str:
        """With its macros and compiler options ending where the file did."""
        text = self.text(path, seen)
        for name in dict.fromkeys(self.files[path].macros):
            text = f'#pragma push_macro("{name}")\n{text}#pragma pop_macro("{name}")\n'
        if re.search(r"^#pragma GCC (optimize|target)", text, re.MULTILINE):
            pragma = "#ifndef __clang__\n#pragma GCC {}_options\n#endif\n"
            text = pragma.format("push") + text + pragma.format("pop")
        return text

    def whole(self) -> str:
        sources = list(listed_sources(self.library))
        absent = self.library / "store/s3/absent.c"
        s3 = [path for path in sources if path.parent == absent.parent and path != absent]
        seen: set[Path] = set()
        parts = [self.source(path, seen) for path in sources if path.parent != absent.parent]
        without_s3 = self.source(absent, set(seen))
        parts += ["\n#ifdef CKPT_S3\n", *(self.source(path, seen) for path in s3)]
        parts += ["\n#else\n", without_s3, "#endif\n"]
        return re.sub(r"\n{3,}", "\n\n", PREAMBLE + "".join(parts))


def main(checkout: Path, output: Path) -> None:
    public = [checkout / "include/libckpt.h", checkout / "include/libckpt/store.h"]
    header = "\n".join(path.read_text("utf-8") for path in public)
    output.mkdir(parents=True, exist_ok=True)
    (output / "libckpt.h").write_text(header.replace("#include <libckpt.h>\n\n", ""), "utf-8")
    (output / "libckpt.c").write_text(Amalgamation(checkout / "lib").whole(), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
