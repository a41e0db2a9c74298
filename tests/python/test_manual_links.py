"""The manual's links lead somewhere, and the README lists every page."""

import re

import pytest
from manual import PAGES, README, ROOT, name_of


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)]*)\)", text) if "://" not in link]


def anchors(page):
    """Those that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.is_file() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [README, *PAGES], ids=name_of)
def test_every_link_leads_to_a_file_and_heading(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_two_headings_share_an_anchor(page):
    assert sorted(anchors(page)) == sorted(set(anchors(page)))


def test_the_table_of_the_readme_has_every_page_once():
    listed = re.findall(r"^\|.*?\[[^]]+\]\((doc/[^)]+)\)", README.read_text(), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == PAGES
