"""Every link between the manual's pages leads to a file, and to a heading that it has."""

import re

import pytest

from tests.support import manual


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", manual.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", manual.prose(page))


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", manual.ALL, ids=manual.name)
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *others = manual.ALL
    assert set(others) - {readme.parent / link.partition("#")[0] for link in links(readme)} == set()
