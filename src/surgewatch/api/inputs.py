"""Inputs of any kind as the detector's flow records."""

from collections.abc import Iterator
from pathlib import Path

from surgewatch.errors import InputError
from surgewatch.exports.sampling import check_sampling_rate
from surgewatch.files import display_name, find_files
from surgewatch.jit import Records
from surgewatch.packets.capture import Captures, is_capture
from surgewatch.progress import Progress
from surgewatch.records.flow import flows_of
from surgewatch.records.survey import Survey
from surgewatch.sources import first_bytes


def flow_batches(
    given: list[Path],
    survey: Survey,
    exports: bool,
    time_format: str | None,
    progress: Progress | None,
    ray: str | None = None,
) -> Iterator[Records]:
    """The survey gives the sampling rate, and takes the inputs' names and the remarks on them."""
    check_sampling_rate(survey.sampling_rate)
    if ray is not None and (exports or not _holds_captures(given)):
        raise InputError("--ray spreads packet captures only; read exports and tables without it")
    if exports:
        return _exported_flows(given, survey, progress)
    if _holds_captures(given):
        return _capture_flows(Captures(given, progress), survey, ray)
    return _table_flows(given, survey, time_format, progress)


def _holds_captures(given: list[Path]) -> bool:
    return any(is_capture(first_bytes(path)) for path, _ in find_files(given))


def holds_cic_tables(given: list[Path]) -> bool:
    from surgewatch.tables.header import HEAD_BYTES
    from surgewatch.tables.nfdump_text import is_nfdump

    heads = (first_bytes(path, HEAD_BYTES) for path, _ in find_files(given))
    return not _holds_captures(given) and not any(map(is_nfdump, heads))


def _capture_flows(captures: Captures, survey: Survey, ray: str | None) -> Iterator[Records]:
    survey.inputs, rate = captures.paths, survey.sampling_rate
    batches = captures.batches() if ray is None else captures.batches_from(ray)
    yield from (flows_of(packets, rate) for packets in batches)
    captures.notes.log_counts()
    survey.remarks += captures.notes.remarks


def _exported_flows(
    given: list[Path], survey: Survey, progress: Progress | None
) -> Iterator[Records]:
    from surgewatch.exports.captured import CapturedExports
    from surgewatch.exports.conversion import flows_from

    exports = CapturedExports(given, survey.sampling_rate, progress)
    survey.inputs = exports.captures.paths
    yield from map(flows_from, exports)
    survey.remarks += exports.captures.notes.remarks


def _table_flows(
    given: list[Path], survey: Survey, time_format: str | None, progress: Progress | None
) -> Iterator[Records]:
    from surgewatch.tables.flow_records import check_columns, flow_records
    from surgewatch.tables.header import HEAD_BYTES, NotATableError
    from surgewatch.tables.nfdump import nfdump_records
    from surgewatch.tables.nfdump_text import is_nfdump
    from surgewatch.tables.notes import Reading
    from surgewatch.tables.reader import Tables

    files, rate = dict(find_files(given)), survey.sampling_rate
    if archives := [path for path in files if is_nfdump(first_bytes(path, HEAD_BYTES))]:
        reading, survey.inputs = Reading(), archives
        for path in files.keys() - archives:
            if files[path]:
                raise InputError(f"{display_name(path)}: not nfdump's output, as the others are")
            reading.remark(f"Passed over {display_name(path)}: not nfdump's output.")
        batches = nfdump_records(archives, reading, time_format, progress)
    else:
        try:
            tables = Tables(given, (), progress)
        except NotATableError as error:
            raise InputError(
                f"{error}; nor is it a pcap or pcapng capture, or what 'nfdump -o json' prints"
            ) from None
        check_columns(tables)
        reading, survey.inputs = tables.reading, tables.paths
        batches = flow_records(tables, time_format)
    for flows in batches:
        flows["weight"][flows["weight"] == 1] = rate
        yield flows
    reading.log_counts()
    survey.remarks += reading.remarks
