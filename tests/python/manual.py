"""Finds the code in the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("doc/**/*.md"))


def name_of(page):
    """Its path in the checkout, since a guide and its reference may share a file name."""
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    """Yields the code of each fenced block, with the number of lines above it."""
    text = page.read_text()
    for match in re.finditer(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
        yield text.count("\n", 0, match.start(1)), match[1]


def pages(language):
    return [page for page in PAGES if any(blocks(page, language))]


def program(page, language):
    """Joins the page's blocks, padded so that a traceback gives the page's own line numbers."""
    text = ""
    for lines_above, code in blocks(page, language):
        text += "\n" * (lines_above - text.count("\n")) + code
    return text
