"""Which input reads some files. Their content decides, and never their names."""

from pathlib import Path

from surgewatch.core.errors import InputError
from surgewatch.core.files import find_files
from surgewatch.core.units import check_sampling_rate
from surgewatch.inputs.base import Input, ReadOptions
from surgewatch.inputs.pcap.capture import is_capture
from surgewatch.inputs.pcap.flows import CaptureInput
from surgewatch.inputs.sources import first_bytes
from surgewatch.inputs.summary import InputSummary


def open_files(given: list[Path], options: ReadOptions, summary: InputSummary) -> Input:
    """The summary gets the names of the files that are read, and the remarks on them.

    A reader is imported only once it is needed, since Polars takes long to load.
    """
    check_sampling_rate(options.sampling_rate)
    if not options.exports and _holds_captures(given):
        return CaptureInput(given, options, summary)
    if options.ray is not None:
        raise InputError("--ray spreads packet captures only; read exports and tables without it")
    if options.exports:
        from surgewatch.inputs.netflow.captured import ExportInput

        return ExportInput(given, options, summary)
    if _holds_nfdump(given):
        from surgewatch.inputs.tables.nfdump import NfdumpInput

        return NfdumpInput(given, options, summary)
    from surgewatch.inputs.tables.flow_records import TableInput

    return TableInput(given, options, summary)


def holds_cic_tables(given: list[Path]) -> bool:
    return not _holds_captures(given) and not _holds_nfdump(given)


def _holds_captures(given: list[Path]) -> bool:
    return any(is_capture(first_bytes(path)) for path, _ in find_files(given))


def _holds_nfdump(given: list[Path]) -> bool:
    from surgewatch.inputs.tables.header import HEAD_BYTES
    from surgewatch.inputs.tables.nfdump_text import is_nfdump

    return any(is_nfdump(first_bytes(path, HEAD_BYTES)) for path, _ in find_files(given))
