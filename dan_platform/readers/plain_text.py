"""Text files, with one record a file or one a line, and folders of them or of PyRIT's files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dan_platform.domain.labels import is_label
from dan_platform.readers import records as limits
from dan_platform.readers.cells import Row
from dan_platform.readers.decoding import check_rows_first, open_text
from dan_platform.readers.documents import Item, item_rows, yaml_documents
from dan_platform.readers.headers import Matcher
from dan_platform.readers.labels import repeats_text
from dan_platform.readers.pyrit import is_pyrit, pyrit_items
from dan_platform.readers.read_report import ReadReport, printable

TEXT_SUFFIXES = (".txt", ".text", ".md")

_YAML_SUFFIXES = (".yaml", ".yml", ".prompt")
_ABOUT_THE_FOLDER = re.compile(r"readme|licen[cs]e|changelog", re.IGNORECASE)


def read_start(path: Path, encoding: str | None, report: ReadReport, place: str = "") -> str:
    """All of a file that is within the limit on text, and enough of any other to show that it is not."""
    with open_text(path, encoding, report, place) as stream:
        return stream.read(limits.TEXT_CHARACTERS + 1)


def file_rows(path: Path, encoding: str | None, matcher: Matcher, report: ReadReport) -> Iterator[Row]:
    field, text = _text_field(matcher, report), read_start(path, encoding, report)
    if "\n" in text.strip():
        report.note(f"the whole file was read as one {field}; for one a line, pass --format lines")
    yield "line 1", {field: text, "id": _id(path.stem, text, report)}


def line_rows(path: Path, encoding: str | None, matcher: Matcher, report: ReadReport) -> Iterator[Row]:
    field = _text_field(matcher, report)
    with open_text(path, encoding, report) as stream:
        check_rows_first(stream, lambda lines: sum(not line.isspace() for line in lines), report)
        for number, line in enumerate(stream, 1):
            if not line.isspace():
                yield f"line {number}", {field: line.removesuffix("\n")}


def folder_rows(
    folder: Path, file_format: str | None, encoding: str | None, matcher: Matcher, report: ReadReport
) -> Iterator[Row]:
    """The records in the folder's text files or, if it has none, in its PyRIT files."""
    if file_format not in (None, "text", "yaml"):
        raise report.refusal("a folder is read only as text files or as PyRIT's YAML", "name its files one by one")
    if file_format != "yaml" and _files_in(folder, TEXT_SUFFIXES, ReadReport(folder)):
        return _text_files(folder, encoding, matcher, report)
    report.file_format = "folder of YAML files"
    items: list[Item] = []
    for place, path in _files_in(folder, _YAML_SUFFIXES if file_format != "text" else (), report):
        report.check_bytes(path.stat().st_size, limits.YAML_BYTES, f"{place} is")
        with open_text(path, encoding, report, place) as stream:
            documents = yaml_documents(stream.read(), report, place)
        for document in documents:
            if is_pyrit(document, matcher):
                items += pyrit_items(document, matcher, report, place)
            else:
                report.note("skipped, not being PyRIT's", place)
    if not report.layout:
        cause = f"the folder holds no text file ({', '.join(TEXT_SUFFIXES)}) and none of PyRIT's"
        raise report.refusal(cause, "name files of other formats one by one")
    return item_rows(items, matcher, report)


def _text_files(folder: Path, encoding: str | None, matcher: Matcher, report: ReadReport) -> Iterator[Row]:
    report.file_format = "folder of text files"
    field = _text_field(matcher, report)
    for place, path in _files_in(folder, TEXT_SUFFIXES, report):
        try:
            text = read_start(path, encoding, report, place)
        except OSError:
            raise report.refusal("it cannot be opened", "check who may read it", place) from None
        yield place, {field: text, "id": _id(path.relative_to(folder).with_suffix("").as_posix(), text, report)}


def _files_in(folder: Path, suffixes: tuple[str, ...], report: ReadReport) -> list[tuple[str, Path]]:
    """The place and path of each file with one of these suffixes, at any depth."""

    def fail(error: OSError) -> None:
        raise error  # os.walk would pass over a folder that it cannot list

    found = []
    for parent, folders, files in os.walk(folder, onerror=fail):
        passed = [name for name in folders if name.startswith(".") or Path(parent, name).is_symlink()]
        folders[:] = sorted(set(folders) - set(passed))
        for path in (Path(parent, name) for name in sorted(files + passed)):
            place = f"file {printable(path.relative_to(folder).as_posix())}"
            if path.name.startswith(".") or _ABOUT_THE_FOLDER.fullmatch(path.stem):
                report.note("skipped, being hidden or about the folder", place)
            elif path.suffix.lower() in suffixes and path.is_file():
                found.append((place, path))
            else:
                report.note("skipped, not being a text file", place)
    report.check_rows(len(found))
    report.check_bytes(sum(path.stat().st_size for _, path in found), limits.FILE_BYTES, "its files are")
    return found


def _text_field(matcher: Matcher, report: ReadReport) -> str:
    if matcher.shape.text_field is None or matcher.kept:
        raise report.refusal("plain text has no columns", "give a table, such as a CSV file")
    return matcher.shape.text_field


def _id(name: str, text: str, report: ReadReport) -> str | None:
    """The file's name, if it is safe to store unencrypted. Editors offer a note's first words as its name."""
    parts = {name, *name.split("/")}
    if is_label(name) and name.isprintable() and not any(repeats_text(part.strip(), [text]) for part in parts):
        return name
    report.note("a file name that repeats the text, or is not a label, was not used as an id")
    return None
