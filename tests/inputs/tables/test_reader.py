import contextlib
import gzip
import io
from compression import zstd

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import surgewatch
from surgewatch import InputError
from surgewatch.core.columns import MEASUREMENTS, NUMBERS
from surgewatch.inputs.tables import csv_batches, reader
from surgewatch.inputs.tables.reader import Tables
from tests.builders import flow_table, read

FRAME = flow_table(60)
CLEAN = FRAME.write_csv().encode()
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = b"".join(ROWS)


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def grouped(thousands, mark, separator):
    swap = str.maketrans({",": thousands, ".": mark})
    return FRAME.with_columns(
        pl.Series(name, [f"{value:,.2f}".translate(swap) for value in FRAME[name]])
        for name in MEASUREMENTS
    ).write_csv(separator=separator)


def with_cell(column, text, row=4):
    cells = FRAME[column].cast(pl.String).scatter(row, text)
    return FRAME.with_columns(cells).write_csv().encode()


@pytest.fixture(params=["one chunk", "many chunks"])
def saved(request, tmp_path, monkeypatch):
    if request.param == "many chunks":
        monkeypatch.setattr(reader, "HEAD_BYTES", 5000)
        monkeypatch.setattr(csv_batches, "CHUNK_BYTES", 3001)

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


SAME_TABLE = {
    "byte-order mark": b"\xef\xbb\xbf" + CLEAN,
    "leading spaces": CLEAN.replace(b",", b", ").replace(b", BEN", b",BEN"),
    "snake case": HEADER.lower().replace(b" ", b"_") + BODY,
    "windows line ends": CLEAN.replace(b"\n", b"\r\n"),
    "old mac line ends": CLEAN.replace(b"\n", b"\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(b",", b"\t"),
    "semicolons and decimal commas": FRAME.write_csv(separator=";", decimal_comma=True),
    "thousands commas": grouped(",", ".", ","),
    "thousands points": grouped(".", ",", ";"),
    "quoted, with spaces": FRAME.write_csv(quote_style="always").replace('","', '", "'),
    "respelt header": HEADER + ROWS[0] + HEADER.upper() + b"".join(ROWS[1:]),
    "all quoted": FRAME.write_csv(quote_style="always"),
    "title": b"Flows, January\n\n" + CLEAN,
    "empty rows": HEADER + b"\n" + b"".join(ROWS[:9]) + b",,,\n\n" + b"".join(ROWS[9:]) + b"\n",
    "footer": CLEAN + b"Exported on Monday\n",
    "repeated header": HEADER + b"".join(ROWS[:30]) + HEADER + b"".join(ROWS[30:]),
    "trailing separator": HEADER + BODY.replace(b"\n", b",\n"),
    "duplicated column": HEADER.replace(b"\n", b",Flow Duration\n") + BODY.replace(b"\n", b",7\n"),
    "notes over lines": FRAME.with_columns(note=pl.lit('a\n"b"\n' * 20)).write_csv(),
    "reversed columns": FRAME.select(reversed(FRAME.columns)).write_csv(),
    "gzip": gzip.compress(CLEAN),
    "zstd": zstd.compress(CLEAN),
    "parquet": parquet(FRAME),
    "parquet of text": parquet(FRAME.cast(pl.String)),
    "compressed parquet": gzip.compress(parquet(FRAME)),
}


@pytest.mark.parametrize("variant", SAME_TABLE)
def test_tables_as_people_save_them(saved, variant):
    frame, reading = read(saved(SAME_TABLE[variant]))
    assert_frame_equal(frame.select(NUMBERS), FRAME.select(NUMBERS).cast(pl.Float32))
    assert frame["Label"].str.strip_chars(' "').to_list() == FRAME["Label"].to_list()
    assert not reading.repaired


@pytest.mark.parametrize(
    ("content", "rows", "reason", "line"),
    [
        (CLEAN[:-200], 59, "cut short", 61),
        (FRAME.write_csv(quote_style="always").encode()[:-203], 59, "cut short", 61),
        (CLEAN.replace(ROWS[7], ROWS[7].split(b",", 1)[1]), 59, "cut short", 9),
        (
            CLEAN.replace(ROWS[7], ROWS[7].rsplit(b",", 3)[0] + b",,,Syn\n"),
            60,
            "a missing or infinite value",
            9,
        ),
        (HEADER + ROWS[0] + HEADER + ROWS[1], 2, "repeated header", 3),
        (HEADER + ROWS[0] + b"\n" + ROWS[1], 2, "empty, or a remark without numbers", 3),
        (CLEAN + b"1,2," + ROWS[0], 60, "more cells than the header", 62),
        (with_cell("Flow Bytes/s", "Infinity"), 60, "a missing or infinite value", 6),
        (with_cell("Flow Bytes/s", "NaN", 50), 60, "a missing or infinite value", 52),
        (with_cell("Flow Bytes/s", "N/A"), 60, "a missing or infinite value", 6),
        (with_cell("Flow Duration", "-5"), 60, "a negative duration", 6),
        (with_cell("Idle Max", "oops"), 60, "text in place of a number", 6),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_rows_are_counted_and_located(saved, content, rows, reason, line):
    frame, reading = read(saved(content))
    assert frame.height == reading.rows == rows
    assert (reading.skipped + reading.repaired)[reason] == 1
    assert reading.tables[0].first_seen[reason].split(",")[0] == f"line {line}"


def test_a_label_that_is_not_utf8_is_kept(saved):
    frame, _ = read(saved(CLEAN.replace(b"Syn", b"Web Attack \x96 XSS")))
    assert frame["Label"][20] == "Web Attack \N{REPLACEMENT CHARACTER} XSS"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (HEADER, "no flows below the header"),
        (b"name,age\nx,3\n", "not a flow table"),
        (CLEAN.decode().encode("utf-16"), "CSV in UTF-8"),
        (b"\xd4\xc3\xb2\xa1" + bytes(20), "packet capture"),
        (parquet(FRAME)[:-50], "Parquet file is damaged"),
        (FRAME.drop("Idle Min").write_csv(), "missing column 'Idle Min'"),
        (FRAME.with_columns(pl.lit("3 s").alias("Idle Min")).write_csv(), "'Idle Min': '3 s'"),
        (
            CLEAN + FRAME.select(reversed(FRAME.columns)).write_csv().encode(),
            "line 62: a table with other",
        ),
        (
            HEADER + b'"' + b"".join(ROWS[:3]) + b'x",' + ROWS[3].split(b",", 1)[1],
            "line 2: a quotation mark",
        ),
        (HEADER + ROWS[0] + b'"' + BODY, "line 3: a quotation mark"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_refusals_name_the_file_and_the_cause(saved, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read(saved(content), required=MEASUREMENTS)


def test_a_frame_in_memory_is_a_table_too():
    frame = FRAME.with_columns(pl.duration(microseconds=pl.lit(7)).alias("Flow Duration"))
    scores = surgewatch.score(frame).collect()
    assert scores["line"].to_list() == list(range(1, 61))


def test_an_endless_row_is_refused(tmp_path):
    (tmp_path / "t.csv").write_bytes(HEADER + b"1" * (3 << 20))
    with pytest.raises(InputError, match="longer than 1 MiB"):
        read(tmp_path / "t.csv")


def test_a_cut_compressed_table_is_read_as_far_as_it_goes(saved):
    frame, reading = read(saved(gzip.compress(CLEAN)[:-1000]))
    assert 40 < frame.height < 60
    assert "is cut short" in reading.remarks[0]


def test_other_files_in_a_folder_are_passed_over_aloud(saved, tmp_path):
    saved(CLEAN)
    saved(b"About these flows", "README.txt")
    frame, reading = read(tmp_path)
    assert frame.height == 60
    assert "README.txt" in reading.remarks[0]


def test_overlap_is_reported_only_where_flows_are_shared(saved):
    first, second = saved(CLEAN, "a.csv"), saved(flow_table(60, seed=1).write_csv(), "b.csv")
    assert read(first, second)[1].remarks == []
    (remark,) = read(first, second, saved(parquet(FRAME.tail(20)), "c.parquet"))[1].remarks
    assert remark.endswith(f"{first} with {first.with_name('c.parquet')}.")


@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.binary(max_size=4)), max_size=4))
def test_damaged_text_is_read_or_refused(tmp_path, edits):
    content = bytearray(CLEAN)
    for at, replacement in edits:
        content[at : at + 2] = replacement
    (tmp_path / "t.csv").write_bytes(content)
    with contextlib.suppress(InputError):
        frame, reading = read(tmp_path / "t.csv")
        assert frame.height == reading.rows >= 60 - 2 * len(edits)


def test_every_real_table_reads_whole(data):
    notes = dict(line.split("\t")[::5] for line in (data / "MANIFEST.tsv").read_text().splitlines())
    tables = {name: note for name, note in notes.items() if name.startswith("tables/")}
    assert len(tables) > 40
    for name, note in tables.items():
        _, reading = read(data / name, required=[*MEASUREMENTS, "Label"])
        assert reading.rows + reading.skipped.total() == int(note.split()[0]), name
        assert reading.skipped.total() == ("cut short" in note), name


@pytest.mark.parametrize(
    ("name", "dialect"),
    [
        ("tables/cic-ddos2019/01-12/DrDoS_NTP.head.csv", "cic2019"),
        ("tables/cic-ddos2019/03-11/Portmap.csv.gz", "cic2019"),
        ("tables/cic-ddos2019-cleaned/01-12/Syn.parquet", "cic2019"),
        ("tables/other/ids2017-friday-head.csv", "cic2017"),
        ("tables/other/ids2018-snake-case.csv", "cic2017"),
        ("tables/other/ids2017-corrected-benign.csv", "corrected"),
        ("cicflowmeter/benign-skype.2018-04.csv", "cic2017"),
        ("cicflowmeter/benign-skype.2022.csv", "cicflowmeter4"),
    ],
)
def test_the_meter_is_told_from_the_values(data, name, dialect):
    assert read(data / name)[1].tables[0].dialects == (dialect,)


def test_a_quoted_comma_does_not_stand_in_for_a_lost_cell(save):
    header, *rows = flow_table(20).with_columns(Label=pl.lit("DDoS, LOIC")).write_csv().splitlines()
    rows[7] = rows[7].split(",", 1)[1]
    tables = Tables(save("\n".join([header, *rows]).encode()), ())
    assert sum(frame.height for table in tables for frame in table.batches) == 19
