"""The manual's examples are true.

The `python` blocks of a page make one program, which is run in an empty folder. A new page or block
is picked up unasked; code that cannot run here is fenced as `py`.
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
README = ROOT / "README.md"


def blocks(page, language):
    """Yields the code of each fenced block, with the number of lines above it."""
    text = page.read_text()
    for match in re.finditer(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
        yield text.count("\n", 0, match.start(1)), match[1]


def run_page(page, folder):
    """Runs the page's Python, padded so that a traceback gives the page's own line numbers."""
    program = ""
    for lines_above, code in blocks(page, "python"):
        program += "\n" * (lines_above - program.count("\n")) + code
    script = folder / f"{page.stem}_md.py"
    script.write_text(program)
    subprocess.run([sys.executable, script], cwd=folder, check=True)


PAGES = [page for page in sorted(ROOT.glob("doc/*.md")) if any(blocks(page, "python"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    run_page(page, tmp_path)


def test_the_python_loop_of_the_readme_resumes_exactly(tmp_path):
    last = tmp_path / "out/checkpoint-500"
    run_page(README, tmp_path)
    first = last.rename(tmp_path / "first")
    run_page(README, tmp_path)
    assert (last / "model.safetensors").read_bytes() == (first / "model.safetensors").read_bytes()
    assert (tmp_path / "release/model.safetensors").is_file()


def test_the_c_loop_of_the_readme_is_that_of_the_example():
    [(_, loop)] = blocks(README, "c")
    assert textwrap.indent(loop, "    ") in (ROOT / "doc/examples/loop.c").read_text()
