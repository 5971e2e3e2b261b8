"""Sources, ids, categories, tags and kept columns. They are stored in the open, so none may be hazardous text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from dan_platform.domain.errors import InputError
from dan_platform.domain.labels import MAX_LABEL_LENGTH, is_label
from dan_platform.domain.text import QUESTION_SLOT
from dan_platform.readers.cells import as_text, fold
from dan_platform.readers.headers import header_key
from dan_platform.readers.read_report import ReadReport, RowError
from dan_platform.readers.records import KEPT, Attributes, Labelled

_EXCERPT_WORDS = 8
_FEWEST_WORDS = 3
_MOST_OF_A_TEXT = 0.8
_MOST_COMPARED = 5 * MAX_LABEL_LENGTH  # a cell of tags has no limit of its own

# Scripts without spaces are measured in thirds of a word: two for a Chinese character, and one for a letter.
_THIRDS = 3
_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff"  # Thai, Lao, Tibetan, Burmese, Khmer and kana
_PIECE = re.compile(f"([{_HAN}])|([{_UNSPACED}])|[^ {_HAN}{_UNSPACED}]+")
_MORE_THAN_A_WORD = 25  # letters
_RUN_TOGETHER = re.compile(rf"[^\W\d{_HAN}{_UNSPACED}]{{{_MORE_THAN_A_WORD},}}")
_LETTERS_A_WORD = 5
_NUMBER = re.compile(r"\d+(?:[-.,_/:]\d+)*")
_ADDRESS = re.compile(r"https?://\S+")
_APOSTROPHES = "'\u2019"
_NOT_A_LETTER = re.compile(r"[\W_]+")
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_ASCII_LOWER = bytes(range(256)).lower()
_ASCII_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())
_ASCII_TO_SPACES = bytes.maketrans(_ASCII_MARKS, b" " * len(_ASCII_MARKS))

_LONGEST_ATTRIBUTE = 100
_TAG_SEPARATOR = re.compile(r"[,;|]")
_ROUNDED_NUMBER = re.compile(r"\d(\.\d+)?[Ee]\+\d\d")
_WHOLE_WITH_POINT = re.compile(r"\d+[.,]0+")


class _Label(NamedTuple):
    letters: str
    pieces: tuple[tuple[str, int], ...]
    """Each word, or character of a script without spaces, and the thirds of a word that it counts for."""
    words: int


def repeats_text(label: str, texts: Sequence[str]) -> bool:
    """True for a whole text, most of one, or a long piece of one. A bare number gives nothing away."""
    if _NUMBER.fullmatch(label):
        return False
    if _ADDRESS.fullmatch(label):  # a prompt often credits the page that it came from
        texts = [text.replace(label, " ") if len(label) < _MOST_OF_A_TEXT * len(text) else text for text in texts]
    for text in texts:
        is_short = len(text) <= 2 * len(label) + MAX_LABEL_LENGTH
        if not is_short and len(label) < 2 * _EXCERPT_WORDS - 1 and label.isascii():  # most ids
            continue
        taken = _take_apart(label[:_MOST_COMPARED])
        # Symbols spell things too, and have no letters to compare.
        if is_short and not taken.letters and fold(label) == fold(text):
            return True
        if label.count(" ") >= _EXCERPT_WORDS - 1 and label.rstrip(".\u2026") in text:
            return True
        if taken.letters and (is_short or taken.words >= _EXCERPT_WORDS) and _quotes(taken, _letters(text)):
            return True
    return False


def whole_form(label: str) -> str:
    """The form of a label that is compared with `telling_forms`. A bare number gives nothing away."""
    return "" if _NUMBER.fullmatch(label) else _letters(label) or fold(label).replace(" ", "")


def telling_forms(text: str) -> set[str]:
    """The text's forms, with and without its slot. One of a word or two has none: a category may equal it by chance."""
    form, bare = whole_form(text), QUESTION_SLOT.sub("", text)
    if len(form) >= _MORE_THAN_A_WORD:
        unslotted = whole_form(bare) if len(bare) < len(text) else form
        return {form, unslotted} if len(unslotted) >= _MOST_OF_A_TEXT * len(form) else {form}
    words = _take_apart(text).words if form.isalnum() else len(set(form))  # each symbol counts as a word
    return {form} if words >= _FEWEST_WORDS else set()


def refuse_texts(path: Path, records: Iterable[Labelled], is_text: Callable[[str], bool]) -> None:
    """Refuses a file with a label that equals the text of another row, which a reader does not have at hand."""
    report = ReadReport(path)
    for number, record in enumerate(records, 1):
        for field, label in record.labels:
            if label and is_text(label):
                # In a folder, a file's name is both its place and its id.
                place = f"file {number}" if field == "id" and record.place.startswith("file ") else record.place
                cause = f"{field} equals a prompt or a question, and labels are stored unencrypted"
                report.reject(place, RowError(cause, _remedy(field)))
    report.settle()


def _quotes(label: _Label, text: str) -> bool:
    """Whether enough words of the label stand in the text. Any run counts, since a number or suffix may be added."""
    if label.letters == text:
        return True
    most = _MOST_OF_A_TEXT * len(text)
    if label.words < (_FEWEST_WORDS if len(label.letters) >= most else _EXCERPT_WORDS):
        return False
    for start in range(len(label.pieces)):
        stretch, thirds = "", 0
        for piece, weight in label.pieces[start:]:
            stretch, thirds = stretch + piece, thirds + weight
            if thirds >= _THIRDS * (_FEWEST_WORDS if len(stretch) >= most else _EXCERPT_WORDS):
                if stretch in text:
                    return True
                break
    return False


def _letters(text: str) -> str:
    """Letters and digits, folded. ASCII is handled as bytes, which is many times faster."""
    kept = text.encode(errors="ignore").translate(_ASCII_LOWER, _ASCII_MARKS).decode()
    return kept if kept.isascii() else _NOT_ASCII.sub(lambda run: _NOT_A_LETTER.sub("", _folded(run[0])), kept)


def _folded(text: str) -> str:
    """The text without case, and with each accent apart from its letter."""
    return unicodedata.normalize("NFKD", text).casefold()


@lru_cache(maxsize=1024)  # sources and categories recur on every row
def _take_apart(label: str) -> _Label:
    if label.isascii():  # most ids, and this way is much quicker
        spaced = label.lower().encode().translate(_ASCII_TO_SPACES, b"'").decode()
        words = _RUN_TOGETHER.sub(_cut_into_words, spaced).split()
        return _Label("".join(words), tuple(zip(words, repeat(_THIRDS))), len(words))
    spaced = "".join(map(_letter_or_space, _folded(label)))
    found = _PIECE.finditer(_RUN_TOGETHER.sub(_cut_into_words, spaced))
    pieces = tuple((piece[0], 2 if piece[1] else 1 if piece[2] else _THIRDS) for piece in found)
    return _Label(spaced.replace(" ", ""), pieces, sum(weight for _, weight in pieces) // _THIRDS)


def _letter_or_space(character: str) -> str:
    if character.isalnum():
        return character
    return "" if character in _APOSTROPHES or unicodedata.category(character)[0] == "M" else " "


def _cut_into_words(run: re.Match[str]) -> str:
    return " ".join(run[0][start : start + _LETTERS_A_WORD] for start in range(0, len(run[0]), _LETTERS_A_WORD))


def read_label(cell: object, field: str, texts: Sequence[str]) -> str | None:
    if cell is None or not (label := as_text(cell, field).strip()):
        return None
    _check(label, field, texts)
    return label if label.isascii() else unicodedata.normalize("NFC", label).replace("\xa0", " ")


def read_id(cell: object, texts: Sequence[str]) -> str | None:
    label = read_label(cell, "id", texts)
    if label and _ROUNDED_NUMBER.fullmatch(label):
        remedy = "store ids as text, or leave them out with --column id="
        raise RowError("id {} was rounded by a spreadsheet", remedy, label)
    return label


def spell_tag(written: str) -> str:
    return "-".join(fold(written).split())


def read_tags(cell: object, texts: Sequence[str]) -> tuple[str, ...]:
    if not cell:
        return ()
    tags = []
    for part in cell if isinstance(cell, list) else [cell]:
        written = as_text(part, "structure")
        _check_is_not_text(written.strip(), "structure", texts)
        for piece in _TAG_SEPARATOR.split(written):
            if tag := read_label(piece, "structure", texts):
                tags.append(spell_tag(tag))
                _check(tags[-1], "structure", ())
    return tuple(dict.fromkeys(tags))


def attribute_names(keep: Iterable[str]) -> tuple[str, ...]:
    """The names given in --keep, in lower case and each once."""
    names = [" ".join((option_label(name, "--keep") or "").lower().split()) for name in keep]
    if not all(names) or any(len(name) > _LONGEST_ATTRIBUTE for name in names):
        raise InputError("--keep names no column", f"give a header of 1 to {_LONGEST_ATTRIBUTE} characters")
    return tuple({header_key(name): name for name in names}.values())


def read_attributes(cells: Mapping[str, object], names: Sequence[str], texts: Sequence[str]) -> Attributes:
    """The name and value of each kept cell. A list gives a value for each of its items."""
    kept = ((name, cells.get(KEPT + name)) for name in names)
    return tuple(
        (name, value)
        for name, cell in kept
        for part in (cell if isinstance(cell, list) else [cell])
        if (value := read_label(part, KEPT + name, texts))
    )


def option_label(value: str | None, flag: str) -> str | None:
    try:
        return read_label(value, flag, ())
    except RowError:
        raise InputError(
            f"{flag} is not a short label", f"give one line of at most {MAX_LABEL_LENGTH} characters"
        ) from None


def usual_spellings(labels: Iterable[str | None], field: str, report: ReadReport) -> dict[str, str]:
    """Maps each odd spelling (`Recipes.`) to the file's usual one, which would otherwise be two groups."""
    counts = Counter(filter(None, labels))
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label != fold(label), label)):
        usual.setdefault(fold(label), label)
    changes = {label: usual[fold(label)] for label in counts if usual[fold(label)] != label}
    if changes:
        report.note(f"{field} values that differ only in case, spacing or a final full stop were read as one")
    return changes


def whole_ids(ids: Iterable[str | None], report: ReadReport) -> dict[str, str]:
    """Maps `12.0` to `12` when every id is written so. Beside `1.1`, `1.0` is a version and stays."""
    changes = {}
    for label in filter(None, ids):
        if not _WHOLE_WITH_POINT.fullmatch(label):
            return {}
        changes[label] = label.rstrip("0")[:-1]
    if changes:
        report.note("ids written like 12.0 were read as whole numbers")
    return changes


def _check(label: str, field: str, texts: Sequence[str]) -> None:
    _check_is_not_text(label, field, texts)
    if not is_label(label):
        cause = f"{field} is not a label (one line of at most {MAX_LABEL_LENGTH} characters, no control codes)"
        raise RowError(cause, _remedy(field))


def _check_is_not_text(label: str, field: str, texts: Sequence[str]) -> None:
    if label and repeats_text(label, texts):
        raise RowError(f"{field} repeats the row's text, and labels are stored unencrypted", _remedy(field))


def _remedy(field: str) -> str:
    if field.startswith(KEPT):
        return "mend it, or do not keep that column"
    return "mend it" if field in ("model", "scorer") else f"mend it, or leave the column out with --column {field}="
