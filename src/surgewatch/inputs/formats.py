"""Which input reads some files. Their content decides, and never their names."""

from pathlib import Path
from typing import Literal

from surgewatch.core.errors import InputError
from surgewatch.core.files import display_name, find_files
from surgewatch.core.units import check_sampling_rate
from surgewatch.inputs.archives.recognition import HEAD_BYTES, conversion_advice, reader_of
from surgewatch.inputs.base import Input, ReadOptions
from surgewatch.inputs.pcap.capture import is_capture
from surgewatch.inputs.pcap.flows import CaptureInput
from surgewatch.inputs.sources import first_bytes
from surgewatch.inputs.summary import InputSummary
from surgewatch.inputs.zones import zone_named

InputKind = Literal["captures", "exports", "archives", "captures and archives", "cic tables"]


def open_files(given: list[Path], options: ReadOptions, summary: InputSummary) -> Input:
    """The summary gets the names of the files that are read, and the remarks on them.

    A reader is imported only once it is needed, since Polars takes long to load.
    """
    check_sampling_rate(options.sampling_rate)
    zone_named(options.time_zone)
    kind = kind_of(given)
    if options.exports and kind in ("captures", "cic tables"):
        kind = "exports"
    match kind:
        case "captures":
            return CaptureInput(given, options, summary)
        case "exports":
            from surgewatch.inputs.netflow.captured import ExportInput

            return ExportInput(given, options, summary)
        case "archives":
            from surgewatch.inputs.archives.reader import ArchiveInput

            return ArchiveInput(given, options, summary)
        case "captures and archives":
            from surgewatch.inputs.mixed import MixedInput

            return MixedInput(given, _captures_among(given), options, summary)
        case "cic tables":
            from surgewatch.inputs.tables.flow_records import TableInput

            return TableInput(given, options, summary)


def kind_of(given: list[Path]) -> InputKind:
    """Files of no other kind are left to the table reader, whose error says what is wrong."""
    captures = set(_captures_among(given))
    paths = [path for path, _ in find_files(given) if path not in captures]
    if any(reader_of(first_bytes(path, HEAD_BYTES)) for path in paths):
        return "captures and archives" if captures else "archives"
    if captures:
        return "captures"
    from surgewatch.inputs.tables.reader import is_table

    if not any(is_table(first_bytes(path, HEAD_BYTES)) for path in paths):
        for path in paths:
            if advice := conversion_advice(first_bytes(path, HEAD_BYTES), display_name(path)):
                raise InputError(advice)
    return "cic tables"


def _captures_among(given: list[Path]) -> list[Path]:
    return [path for path, _ in find_files(given) if is_capture(first_bytes(path))]
