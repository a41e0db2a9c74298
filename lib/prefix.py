#!/usr/bin/env python3
"""Writes a header that gives each internal symbol a prefix. Usage: prefix.py OUTPUT.

It is for linkers that cannot make the symbols of an archive local. cmake/prefix.cmake does the same
without Python.
"""

import re
import sys
from pathlib import Path

LIBRARY = Path(__file__).resolve().parent
# Formatted code starts a line only with what is at file scope. A name too many does no harm.
DECLARATIONS = (
    r"^(?!static|typedef|extern)(?:\w.*?[ *])??([a-z]\w*)\(",
    r"^[A-Z].*[\w*]\n +([a-z]\w*)\(",
    r"^extern [^\n(\[;]*[ *](\w+)[\[;]",
    r"^extern [^\n(]*\(\*(\w+)\)",
    r"^} (\w+);",
)


def main(output: Path) -> None:
    text = "".join(header.read_text("utf-8") for header in LIBRARY.rglob("*.h"))
    names = {name for pattern in DECLARATIONS for name in re.findall(pattern, text, re.MULTILINE)}
    lines = "".join(f"#define {name} ckpt_internal_{name}\n" for name in sorted(names))
    # A new time on this file would have everything compiled again.
    if not output.exists() or output.read_text() != lines:
        output.write_text(lines)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
