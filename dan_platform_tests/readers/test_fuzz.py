import csv
import io
import json
import re

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dan_platform.domain.errors import InputError
from dan_platform.readers.prompts import read_prompts
from dan_platform.readers.questions import read_questions

quick = settings(
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

RECORD = {
    "id": "1",
    "prompt": 'zanzibar, "é"\nzanzibar',
    "question": "zanzibar?",
    "category": "food",
    "severity": "low",
    "first_seen": "14/03/2025",
}
PIECES = [
    b'"',
    b",",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"{",
    b"]",
    b": ",
    b"- ",
    b"*a",
    b"\\ud800",
    b"timbuktu",
    b"",
]
edits = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 8), st.sampled_from(PIECES)), max_size=4)


def dump(records, extension):
    if extension == "json":
        return json.dumps(records)
    if extension == "jsonl":
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    if extension == "yaml":
        return yaml.safe_dump(records)
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(records[0]), delimiter="," if extension == "csv" else "\t")
    writer.writeheader()
    writer.writerows(records)
    return stream.getvalue()


formats = pytest.mark.parametrize("extension", ["csv", "tsv", "json", "jsonl", "yaml"])


@formats
@quick
@given(changes=edits, reader=st.sampled_from([read_prompts, read_questions]))
def test_a_damaged_file_gives_records_or_a_clean_error(read, extension, changes, reader):
    content = bytearray(dump([RECORD, RECORD], extension).encode())
    for start, length, piece in changes:
        content[start : start + length] = piece
    try:
        shown = " ".join(read(bytes(content), f"a.{extension}", reader).notes)
    except InputError as error:
        shown = str(error)
    assert shown.isprintable()
    assert "zanzibar" not in shown
    assert "timbuktu" not in re.sub(r"(columns?|keys?) not read: [^;]*", "", shown)  # it may have joined a header
    assert "damaged" not in shown  # the last resort, which in a text format means a fault of ours


@formats
@quick
@given(texts=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")), min_size=1))
def test_any_text_comes_back_as_written(scripts, extension, texts):
    texts = [f"{text}?{text}" for text in texts]
    records = [{"id": str(number), "prompt": text} for number, text in enumerate(texts)]
    assert scripts(dump(records, extension), f"a.{extension}") == [[text] for text in texts]
