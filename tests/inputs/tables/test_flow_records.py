import tracemalloc

import numpy as np
import polars as pl

from surgewatch.inputs import sorting
from surgewatch.inputs.tables import csv_batches, flow_records
from surgewatch.inputs.tables.reader import Tables
from tests import builders
from tests.archive_builders import read


def test_lines_that_end_in_two_returns_give_clean_values(save, table):
    doubled = save(table.read_bytes().replace(b"\n", b"\r\r\n"))
    frame, reading = builders.read(doubled)
    assert frame.equals(builders.read(table)[0])
    assert not reading.skipped


def test_a_tables_times_are_utc_unless_a_zone_is_given(table):
    (assumed, remarks), (given, _) = read(table, time_zone=None), read(table, time_zone="+02:00")
    assert set(assumed["arrival_ns"] - given["arrival_ns"]) == {7200 * 10**9}
    assert "taken as UTC" in remarks


def test_a_table_is_sorted_without_being_held(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_batches, "CHUNK_BYTES", 100_000)
    monkeypatch.setattr(flow_records, "_STRETCH_ROWS", 3000)
    monkeypatch.setattr(flow_records, "_BATCH", 1000)
    monkeypatch.setattr(sorting, "RUN_RECORDS", 4000)
    monkeypatch.setattr(sorting, "_READ_RECORDS", 100)
    rows = 40_000
    frame = builders.flow_table(100).select(flow_records._NEEDED)
    frame = frame.sample(rows, with_replacement=True, seed=0)
    # Only the last row tells the day from the month.
    times = [f"02/01/2027 13:{n % 60:02}:{n % 59:02}.5" for n in range(rows - 1)]
    frame = frame.with_columns(Timestamp=pl.Series([*times, "13/01/2027 13:00:00.5"]))
    frame.write_csv(path := tmp_path / "flows.csv")
    count, latest_ns = 0, np.datetime64("2027-01-02", "ns").astype(int)
    tracemalloc.start()
    try:
        for flows in flow_records.flow_records(Tables(path, ()), None):
            assert (np.diff(flows["arrival_ns"], prepend=latest_ns) >= 0).all()
            count, latest_ns = count + len(flows), flows["arrival_ns"][-1]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (count, latest_ns // 10**9) == (
        2 * rows,
        np.datetime64("2027-01-13T13:00:00").astype(int),
    )
    assert peak < count * flows.itemsize / 2
