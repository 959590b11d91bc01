"""The manual's links, and its list of conditions and reasons."""

import re

from support import ROOT
from support.manual import PAGES


def test_every_link_leads_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"`[^`]*`", "", page.read_text()))
    ]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_every_link_to_a_heading_finds_it():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}

    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([\w./]*)#([^)]+)\)", page.read_text())
    ]
    assert len(links) > 20
    assert [(page.name, anchor) for page, anchor in links if anchor not in anchors(page)] == []


def test_troubleshooting_explains_every_condition_and_reason_and_no_other():
    declared = re.findall(r'= "(\w+)";', (ROOT / "domain/api/reasons.hpp").read_text())
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert len(declared) > 50
    assert set(re.findall(r"`([A-Z]\w+)`", " ".join(rows))) == set(declared)
