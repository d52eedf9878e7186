"""Inputs of any kind as the detector's flow records."""

from collections.abc import Iterator
from pathlib import Path

from surgewatch.core.errors import InputError
from surgewatch.core.files import display_name, find_files
from surgewatch.core.flow import Flows, flows_of
from surgewatch.core.progress import Progress
from surgewatch.core.units import check_sampling_rate
from surgewatch.inputs.pcap.capture import Captures, is_capture
from surgewatch.inputs.sources import first_bytes
from surgewatch.inputs.summary import InputSummary


def flow_batches(
    given: list[Path],
    survey: InputSummary,
    exports: bool,
    time_format: str | None,
    progress: Progress | None,
    ray: str | None = None,
) -> Iterator[Flows]:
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
    from surgewatch.inputs.tables.header import HEAD_BYTES
    from surgewatch.inputs.tables.nfdump_text import is_nfdump

    heads = (first_bytes(path, HEAD_BYTES) for path, _ in find_files(given))
    return not _holds_captures(given) and not any(map(is_nfdump, heads))


def _capture_flows(captures: Captures, survey: InputSummary, ray: str | None) -> Iterator[Flows]:
    survey.inputs, rate = captures.paths, survey.sampling_rate
    batches = captures.batches() if ray is None else captures.batches_from(ray)
    yield from (flows_of(packets, rate) for packets in batches)
    captures.notes.log_counts()
    survey.remarks += captures.notes.remarks


def _exported_flows(
    given: list[Path], survey: InputSummary, progress: Progress | None
) -> Iterator[Flows]:
    from surgewatch.inputs.netflow.captured import CapturedExports
    from surgewatch.inputs.netflow.conversion import flows_from

    exports = CapturedExports(given, survey.sampling_rate, progress)
    survey.inputs = exports.captures.paths
    yield from map(flows_from, exports)
    survey.remarks += exports.captures.notes.remarks


def _table_flows(
    given: list[Path], survey: InputSummary, time_format: str | None, progress: Progress | None
) -> Iterator[Flows]:
    from surgewatch.inputs.tables.flow_records import check_columns, flow_records
    from surgewatch.inputs.tables.header import HEAD_BYTES, NotATableError
    from surgewatch.inputs.tables.nfdump import nfdump_records
    from surgewatch.inputs.tables.nfdump_text import is_nfdump
    from surgewatch.inputs.tables.notes import Reading
    from surgewatch.inputs.tables.reader import Tables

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
        flows["sampling_rate"][flows["sampling_rate"] == 1] = rate
        yield flows
    reading.log_counts()
    survey.remarks += reading.remarks
