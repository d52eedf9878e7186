import re
from pathlib import Path

import pytest

from surgewatch.cli import app
from training import feature_page

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("data/*.md")])


def test_the_reference_has_every_option():
    """Only the names are compared, since the layout changes with the library's releases."""
    written, current = (
        re.findall(r"^#+ surgewatch .*|--[a-z][\w-]*", text, re.MULTILINE)
        for text in ((ROOT / "docs/commands.md").read_text(), app.generate_docs())
    )
    assert set(written) == set(current), "run 'make reference'"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_table_of_features_is_current():
    assert (ROOT / "docs/features.md").read_text() == feature_page.page(), "run 'make reference'"


def test_the_architecture_page_names_files_that_exist():
    source = ROOT / "src/surgewatch"
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 30
    for path in paths:
        assert (ROOT / path).exists() or any(source.rglob(path)), path
