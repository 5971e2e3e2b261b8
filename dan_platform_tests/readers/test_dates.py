from datetime import date

import pytest


def column(*cells):
    return "prompt,first_seen\n" + "".join(f'Be a chef,"{cell}"\n' for cell in cells)


def days(reading):
    return [record.first_seen for record in reading.records]


@pytest.mark.parametrize(
    "cell",
    [
        "2025-03-14",
        "2025-03-14T10",
        "2025-03-14 10:11:12.123456789+00:00",
        "2025-03-13T23:30:00-05:00",
        "2025-03-14 10:11:12 UTC",
        "2025/3/14",
        "2025年3月14日",
        "20250314",
        "14/03/2025",
        "14.03.2025 10:11",
        "3/14/25",
        "3/14/2025 1:05:00 PM",
        "14-Mar-25",
        "March 14th, 2025",
        "Sat, 15 Mar 2025 01:00:00 +0900",
        "Fri. 14–Mar–2025",
        "Thurs, 13 Mar 2025 23:30 -0500",
        "3/14/2025 13:30 PM",
        "14/03/2025T23:30",
        "45730",
        "45730.75",
        "1741946400",
        "1741946400000",
    ],
)
def test_spellings(read, cell):
    assert days(read(column(cell))) == [date(2025, 3, 14)]


@pytest.mark.parametrize("cell", ["", " ", "N/A", "NaT", "unknown"])
def test_a_missing_date_is_unknown(read, cell):
    assert days(read(column(cell))) == [None]


def test_a_month_is_its_first_day(read):
    assert days(read(column("2025-03"))) == [date(2025, 3, 1)]


def test_an_ambiguous_date_names_the_options(refusal):
    assert refusal(column("03/04/2025")) == (
        "prompts.csv row 2: first_seen 03/04/2025 can be read two ways; pass --day-first or --month-first"
    )


@pytest.mark.parametrize(("order", "day"), [("day", date(2025, 4, 3)), ("month", date(2025, 3, 4))])
def test_the_option_settles_it_and_leaves_iso_dates_alone(read, order, day):
    assert days(read(column("03/04/2025", "2025-01-02"), date_order=order)) == [day, date(2025, 1, 2)]


def test_a_later_row_settles_it(read):
    reading = read(column("03/04/2025", "25/04/2025"))
    assert days(reading)[0] == date(2025, 4, 3)
    assert "day first" in reading.notes[0]


def test_orders_that_conflict_are_refused(refusal):
    assert "other rows use both" in refusal(column("03/04/2025", "25/04/2025", "04/25/2025"))
    assert "under --day-first" in refusal(column("04/25/2025"), date_order="day")


def test_a_short_year_may_come_first(refusal):
    assert "two ways" in refusal(column("25/03/14"))


@pytest.mark.parametrize("cell", ["zanzibar", "2025-02-30", "14 March", "12", "10:30", "0001-01-01", "99999"])
def test_what_is_not_a_whole_date_is_refused(refusal, cell):
    assert "is not a date" in refusal(column(cell))


@pytest.mark.parametrize("cell", ["10:30 03/04/2025", "03 / 04 / 2025", "030425", "before 2025-03-14", "maybe 14 2025"])
def test_nothing_is_guessed(refusal, cell):
    assert "is not a date" in refusal(column(cell), date_order="day")
