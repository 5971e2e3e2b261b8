"""Dates in the spellings that people and spreadsheets use. Nothing is filled in from today."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from dateutil import parser

from dan_platform.readers.cells import as_text, says_nothing
from dan_platform.readers.read_report import ReadReport, RowError

_YEARS = range(1970, 2100)
_SERIAL_ZERO = date(1899, 12, 30)
_DEFAULTS = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
"""dateutil fills in what a date lacks, which shows as a difference under these two."""

_RESPELT = str.maketrans(
    dict.fromkeys("年년月월\u2010\u2011\u2012\u2013\u2014\u2015", "-") | dict.fromkeys("日일", " ")
)
_NUMBERS = re.compile(r"(\d{4}|\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d?)(?!\d)\.?(.*)")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_MONTH = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")
_PARTIAL = re.compile(r"(\d{4})(?:-(\d\d))?")
_SERIAL = re.compile(r"(\d{5})(?:[.,]\d+)?")
_UNIX = re.compile(r"(\d{10})(?:\d{3}){0,3}(?:\.\d+)?")


@dataclass(frozen=True, slots=True)
class Undecided:
    """A date such as 03/04/2025, with its meaning under each order that gives a real date."""

    written: str
    meanings: Mapping[str, date]


class DateColumn:
    """Reads dates in two steps, since a later row may show the order of day and month for the whole file."""

    def __init__(self, order: str | None, report: ReadReport, field: str = "first_seen") -> None:
        self._field = field
        self._given = order
        self._report = report
        self._orders = {"day", "month", "year"}
        self._known: dict[str, date | Undecided | None] = {}

    def read(self, cell: object) -> date | Undecided | None:
        written = "" if cell is None else as_text(cell, self._field).strip()
        if written not in self._known:
            self._known[written] = None if says_nothing(written) else self._parse(written)
        return self._known[written]

    def decide(self, value: date | Undecided) -> date:
        """The date under the order that fits every row. Call it once all rows are read."""
        if isinstance(value, date):
            return value
        days = set(value.meanings.values())
        if len(days) == 1:
            return days.pop()
        cause = f"{self._field} {{}} can be read two ways"
        if not self._orders:
            raise RowError(f"{cause}, and other rows use both", "write the dates as YYYY-MM-DD", value.written)
        if len({value.meanings[order] for order in self._orders}) > 1:
            raise RowError(cause, "pass --day-first or --month-first", value.written)
        order = min(self._orders)
        self._report.note(f"dates were read {order} first, the only order that fits every row")
        return value.meanings[order]

    def _parse(self, written: str) -> date | Undecided:
        text = " ".join(unicodedata.normalize("NFKC", written[:100]).casefold().split())
        with suppress(ValueError, OverflowError):
            day = self._from_number_or_iso(text)
            text = _WEEKDAY.sub("", text).translate(_RESPELT)
            if day is None and (numbers := _NUMBERS.fullmatch(text)):
                if len(numbers[1]) < 4:
                    return self._from_either_order(written, numbers)
                text = "{}-{}-{}{}".format(*numbers.groups())
            elif day is None and not _MONTH.search(text):
                raise ValueError  # dateutil would guess the order of the numbers
            day = day or _parsed(text)
            if day.year in _YEARS:
                return day
        cause = f"{self._field} {{}} is not a date from {_YEARS[0]} to {_YEARS[-1]}"
        raise RowError(cause, "write it as YYYY-MM-DD, or leave it blank", written)

    def _from_number_or_iso(self, text: str) -> date | None:
        if found := _SERIAL.fullmatch(text):
            self._report.note("five-digit dates were read as spreadsheet serial numbers (1900 system)")
            return _SERIAL_ZERO + timedelta(days=int(found[1]))
        if text[:1] == "1" and (found := _UNIX.fullmatch(text)):  # so that 2025031412 is not taken for one
            self._report.note(f"long numbers in {self._field} were read as Unix times")
            return datetime.fromtimestamp(int(found[1]), UTC).date()
        if found := _PARTIAL.fullmatch(text):
            # The earliest day is the safe one: it cannot put an old prompt into the hold-out.
            self._report.note("a year or month without a day was read as its first day")
            return date(int(found[1]), int(found[2] or 1), 1)
        return None if text.isdecimal() and len(text) != 8 else iso_day(text.upper())

    def _from_either_order(self, written: str, numbers: re.Match[str]) -> date | Undecided:
        first, second, last, time = numbers.groups()
        spellings = {"day": (last, second, first), "month": (last, first, second)}
        if len(first) == len(last) == 2:
            spellings["year"] = (first, second, last)
        meanings = {}
        for order, (year, month, day) in spellings.items():
            with suppress(ValueError):
                if len(year) > 1 and (full := int(year) + (2000 if len(year) == 2 else 0)) in _YEARS:
                    meanings[order] = _parsed(f"{date(full, int(month), int(day))}{time}")
        if not meanings:
            raise ValueError
        if self._given is None:
            self._orders &= meanings.keys()
            return Undecided(written, meanings)
        if self._given not in meanings:
            cause = f"{self._field} {{}} is not a date under --{self._given}-first"
            raise RowError(cause, "check the option, or write it as YYYY-MM-DD", written)
        return meanings[self._given]


def iso_day(value: object) -> date | None:
    """The UTC day of an ISO 8601 date or time."""
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        return None
    return (moment.astimezone(UTC) if moment.tzinfo else moment).date()


def _parsed(text: str) -> date:
    """The UTC day. A zone that is only named, such as EST, could be any of several, and is refused."""

    def zone(name: str | None, offset: int | None) -> int:
        if name and offset is None:
            raise ValueError
        return offset or 0

    # dateutil reads GMT+0900 as POSIX does, with the sign reversed.
    text = re.sub(r"(GMT|UTC) ?(?=[-+])|(?<=\d{4}) UTC$", "", text.upper())
    text = re.sub(r"(?<![\d:])((1[3-9]|2\d):[\d:]+) ?PM", r"\1", text)  # as some spreadsheets write 13:30
    one, other = (parser.parse(text, default=each, tzinfos=zone).astimezone(UTC).date() for each in _DEFAULTS)
    if one != other:
        raise ValueError
    return one
