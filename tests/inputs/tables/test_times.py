import polars as pl
import pytest

from surgewatch import InputError
from surgewatch.inputs.tables.notes import TableNotes
from surgewatch.inputs.tables.times import UnclearTimesError, read_times


def times_of(texts, time_format=None, notes=None):
    times = read_times(pl.Series(texts), notes or TableNotes("t"), time_format)
    return [str(time) for time in times.cast(pl.Datetime("us"))]


@pytest.mark.parametrize(
    "text",
    [
        "2018-12-14 15:04:05",
        "2018-12-1415:04:05.000000",
        "2018/12/14 15:04:05",
        "2018-12-14T15:04:05Z",
        "2018-12-14T11:34:05-03:30",
        "14/12/2018 15:04:05",
        "14.12.18 15:04:05",
        "12/14/2018 03:04:05 PM",
        "14-Dec-2018 15:04:05",
        "1544799845",
        "1544799845000",
    ],
)
def test_clear_times(text):
    assert times_of([text]) == ["2018-12-14 15:04:05"]


@pytest.mark.parametrize(
    ("texts", "why"),
    [
        (["16/02/2018 11:47:37", "16/02/2018 01:47:37"], "12-hour clock"),
        (["01/12/2018 15:04:05", "02/12/2018 15:04:05"], "either order"),
        (["13/01/2018 15:04:05", "01/13/2018 15:04:05"], "day first and dates with the month"),
        (["14/7/2017 15:30", "14/7/2017 15:31"], "whole minutes"),
        (["18:17.0", "23:33.7"], "'18:17.0' are not a whole date"),
        (["43435.5"], "not seconds since 1970"),
    ],
)
def test_unclear_times_are_never_guessed(texts, why):
    with pytest.raises(UnclearTimesError, match=why):
        times_of(texts)


def test_a_format_settles_unclear_times():
    text = ["01/12/2018 03:04:05.5"]
    assert times_of(text, "%d/%m/%Y %H:%M:%S.%f") == ["2018-12-01 03:04:05.500000"]
    with pytest.raises(InputError, match="does not match"):
        times_of(text, "%Y-%m-%d")


def test_a_1970_date_among_later_ones_stays_beside_its_neighbour():
    notes = TableNotes("t")
    texts = ["2018-02-16 13:00:00", "1970-01-10 03:04:26", "2018-02-16 14:00:00"]
    assert times_of(texts, notes=notes) == [texts[0], texts[0], texts[2]]
    assert notes.repaired.total() == 1
    assert times_of(texts[1:2]) == texts[1:2]
