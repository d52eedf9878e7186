import polars as pl
import pytest

from surgewatch.core.columns import DESTINATION_IP, TIMESTAMP
from surgewatch.research.encoding import KEY, values_of


@pytest.mark.parametrize(
    "spelling",
    [
        "2018-12-01 10:51:3{}.{}",
        "2018-12-01T10:51:3{}.{}+02:00",
        "01.12.2018 10:51:3{},{}",
        "12/01/2018 10:51:3{}.{} AM",
        "2018年12月1日 10:51:3{}.{}",
        "154366149{}.{}",
    ],
)
def test_rows_share_a_key_if_they_share_destination_and_second(spelling):
    times = [spelling.format(*each) for each in ((8, 125), (8, 750), (9, 125), (8, 125))]
    frame = pl.DataFrame({TIMESTAMP: times, DESTINATION_IP: 3 * ["192.0.2.1"] + ["192.0.2.2"]})
    first, same, later, elsewhere = values_of(frame, [KEY]).ravel()
    assert first == same
    assert len({0, first, later, elsewhere}) == 4
