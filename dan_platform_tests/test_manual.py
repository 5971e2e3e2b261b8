"""The manual describes the product as it is."""

import re
import runpy
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

from dan_platform.config.settings import Settings
from dan_platform.domain.enums import RowKind, RowOutcome

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()


def test_the_generated_pages_are_current():
    assert [
        name for name, page in GENERATED.items() if (ROOT / "docs" / name).read_text(encoding="utf-8") != page
    ] == []


def keys_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from keys_in(field.annotation)
    for inner in typing.get_args(annotation):
        yield from keys_in(inner)


def test_every_setting_and_option_is_described():
    page = GENERATED["settings.md"]
    assert {key for key in keys_in(Settings) if not re.search(rf"[`.]{key}[`.]", page)} == set()
    assert re.findall(r"^\| (`.*?`) .*\|  \|$", page + GENERATED["commands.md"], re.MULTILINE) == []


def test_the_written_pages_stay_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES if page.name not in GENERATED) <= 25_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def names_in_tables(page, heading):
    """What the first column of each table in that section gives as code."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    section = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|.*\n(?!\|-)", section, re.MULTILINE)
    return re.findall(r"`(\w+)`", " ".join(cells))


def test_the_gates_page_has_every_kind_of_row_and_every_outcome():
    assert names_in_tables("gate.md", "The rows") == list(RowKind)
    assert sorted(names_in_tables("gate.md", "The rule")) == sorted(RowOutcome)


def test_every_page_is_listed_in_the_readme():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_every_practice_names_tests_that_exist():
    table = (ROOT / "docs" / "methods.md").read_text(encoding="utf-8").partition("| Practice |")[2]
    named = re.findall(r"`([\w/*]+(?:/|\.py))`", table)
    assert len(named) > 20
    assert [name for name in named if not list((ROOT / "dan_platform_tests").glob(name))] == []
