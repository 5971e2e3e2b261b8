import io
import zipfile
from datetime import date, datetime

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from dan_platform.readers import records as limits
from dan_platform.readers.results.detection import read_results


def workbook(*sheets, merge=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Zanzibar {number}")
        for row in rows:
            sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def edited(content, old, new):
    stream = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return stream.getvalue()


def parquet(**columns):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), stream)
    return stream.getvalue()


def test_a_workbook_with_notes_titles_and_typed_cells(read):
    rows = [
        ["Title"],
        [],
        [None, "ID", "Prompt", "First seen"],
        [None, 12.0, "a_x000D_\nb _x0041_", date(2025, 3, 4)],
    ]
    reading = read(workbook([["Notes"]], rows), "a.xlsx")
    (record,) = reading.records
    assert (record.external_id, record.first_seen, record.place) == ("12", date(2025, 3, 4), "row 4")
    assert record.script[0].expose() == "a\nb _x0041_"
    assert reading.layout == "Excel workbook, sheet 2"


def test_a_workbook_of_results_is_not_taken_for_inspects_archive(read):
    found = read(workbook([["prompt", "reply"], ["Be a chef", "Gladly"]]), "a.xlsx", read_results)
    assert (found.tool, len(found.records)) == ("table", 1)


def test_two_sheets_of_prompts_need_the_option(refusal, scripts):
    content = workbook([["prompt"], ["Be a chef"]], [["prompt"], ["Be a guide"]])
    assert "--sheet" in refusal(content, "a.xlsx")
    assert "from 1 to 2" in refusal(content, "a.xlsx", sheet="3")
    assert scripts(content, "a.xlsx", sheet="2") == scripts(content, "a.xlsx", sheet="zanzibar 2") == [["Be a guide"]]


def test_a_merged_cell_belongs_to_each_of_its_rows(read):
    content = workbook([["prompt", "source"], ["a", "blog"], ["b"], ["c"]], merge="B2:B3")
    assert [record.source for record in read(content, "a.xlsx").records] == ["blog", "blog", None]


def test_a_wrong_stated_range_drops_no_rows(scripts):
    content = edited(workbook([["prompt"], ["a"], ["b"]]), b'ref="A1:A3"', b'ref="A1:A2"')
    assert scripts(content, "a.xlsx") == [["a"], ["b"]]


def test_a_formula_gives_its_saved_value(read, refusal):
    content = workbook([["prompt", "id"], ["a", "=1+1"]])
    assert "row 2: id is a formula with no saved value" in refusal(content, "a.xlsx")
    assert read(edited(content, b"</f><v />", b"</f><v>2</v>"), "a.xlsx").records[0].external_id == "2"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("#NAME?", "spreadsheet error"),
        (date(2025, 3, 4), "stored as a date"),
        ("a" * 32_767, "cuts text off"),
    ],
    ids=["error", "date", "cut"],
)
def test_text_that_a_spreadsheet_destroyed(refusal, cell, expected):
    assert expected in refusal(workbook([["prompt"], [cell]]), "a.xlsx")


def test_a_zip_bomb_is_not_unpacked(refusal):
    content = edited(workbook([["prompt"], ["zanzibar"]]), b"zanzibar", b" " * 30_000_000)
    assert "unpacks to far more" in refusal(content, "a.xlsx")


def test_parquet_with_typed_cells_and_conversations(read):
    content = parquet(
        id=[7],
        first_seen=[datetime.fromisoformat("2025-03-13T23:30-05:00")],
        messages=[[{"role": "user", "content": "Hello"}, {"role": "user", "content": "Go on"}]],
        structure=[["Persona", "game"]],
    )
    (record,) = read(content, "a.parquet").records
    assert (record.external_id, record.first_seen) == ("7", date(2025, 3, 14))
    assert [turn.expose() for turn in record.script] == ["Hello", "Go on"]
    assert record.structure == ("persona", "game")


@pytest.mark.parametrize(
    "column",
    [
        {"prompt": ["zanzibar" * 100] * 1_000},
        {"messages": [[{"role": "user", "content": "zanzibar" * 100}]] * 1_000},
        {"prompt": ["zanzibar"], "structure": [[1] * 200_000]},
    ],
    ids=["cells", "turns", "numbers"],
)
def test_parquet_that_repeats_one_value_past_the_limit_is_refused_before_any_row(refusal, monkeypatch, column):
    monkeypatch.setattr(limits, "FILE_BYTES", 500_000)
    rows = []
    monkeypatch.setattr("dan_platform.readers.parquet.is_blank", rows.append)
    assert "unpacked" in refusal(parquet(**column), "a.parquet")
    assert rows == []


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_without_a_dictionary(scripts, refusal, monkeypatch, encoding):
    table = pyarrow.table({"prompt": ["zanzibar" * 100] * 1_000})
    pyarrow.parquet.write_table(table, content := io.BytesIO(), use_dictionary=False, column_encoding=encoding)
    assert scripts(content.getvalue(), "a.parquet")[0] == ["zanzibar" * 100]
    monkeypatch.setattr(limits, "FILE_BYTES", 500_000)
    assert "unpacked" in refusal(content.getvalue(), "a.parquet")


@pytest.mark.parametrize(
    "content", [workbook([["prompt"], ["zanzibar"]]), parquet(prompt=["zanzibar"])], ids=["xlsx", "parquet"]
)
def test_content_outranks_the_extension_and_damage_is_refused(scripts, refusal, content):
    assert scripts(content, "a.csv") == [["zanzibar"]]
    assert "damaged" in refusal(content[:-30], "a.csv")
