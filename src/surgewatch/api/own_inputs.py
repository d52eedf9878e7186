"""A user's inputs, as the records, windows or rows that `adapt` learns from."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from surgewatch.core.columns import LABEL
from surgewatch.core.errors import InputError
from surgewatch.core.files import display_name, find_files
from surgewatch.core.flow import Flows
from surgewatch.core.remarks import Remarks
from surgewatch.core.wording import counted, some_of
from surgewatch.daemon.storage.store import Store, readable
from surgewatch.inputs.formats import kind_of
from surgewatch.inputs.pcap.capture import is_capture
from surgewatch.inputs.sources import first_bytes
from surgewatch.inputs.tables.labels import NO_LABEL, Kind, Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.dataset import Rows
from surgewatch.research.encoding import values_of
from surgewatch.training.traffic_examples import TrafficExamples, marked_examples

MOST_RECORDS = 4_000_000
MOST_ROWS = 1_000_000


def attack_files(given: list[Path], notes: Remarks) -> list[Path]:
    """Each is an attack of its own. A folder of captures may hold other files too."""
    files = dict(find_files(given)) if given else {}
    captures = {path for path in files if is_capture(first_bytes(path))}
    strays = [path for path in files if captures and not files[path] and path not in captures]
    for path in strays:
        notes.remark(f"Passed over {display_name(path)}: not a capture.")
    return [path for path in files if path not in strays]


def first_records(path: Path, batches: Iterator[Flows], notes: Remarks) -> Flows:
    parts: list[Flows] = []
    for flows in batches:
        parts.append(flows)
        if sum(map(len, parts)) >= MOST_RECORDS:
            limit = f"{MOST_RECORDS:,} packets or records"
            notes.remark(f"Only the first {limit} of {display_name(path)} are used.")
            break
    if not sum(map(len, parts)):
        raise InputError(f"{display_name(path)}: it holds no traffic to learn from")
    return np.concatenate(parts)[:MOST_RECORDS]


def refuse_labelled_attacks(path: Path, labels: Labels) -> None:
    """A traffic model takes all of a benign input as normal, whatever its rows' labels."""
    if not (path.is_file() or path.is_dir()) or kind_of([path]) != "cic tables":
        return
    for table in Tables(path, ()):
        for frame in table.batches if LABEL in table.spellings else ():
            labels.encode(frame[LABEL], table.notes.name)
    if others := [
        f"'{each.label}'"
        for each in labels.counts()
        if each.kind != Kind.BENIGN and each.label != NO_LABEL
    ]:
        raise InputError(
            f"{display_name(path)}: it is given as benign, but has rows labelled "
            f"{some_of(others)}; put attacks in a file for --attack, or give --benign-label"
        )


def marked_windows(state: Path | None, notes: Remarks) -> TrafficExamples:
    if state is None:
        return TrafficExamples.joined([])
    with readable(state), closing(Store(state, "read")) as store:
        marked = store.marked_windows()
    if not marked:
        raise InputError(f"{state}: no incident is marked; use 'surgewatch incidents ID --mark'")
    parts = [marked_examples(windows, mark) for windows, mark in marked if windows is not None]
    if not parts:
        raise InputError(f"{state}: no windows were kept of the incidents that are marked")
    if lacking := len(marked) - len(parts):
        notes.remark(f"No windows were kept of {counted(lacking, 'marked incident')}.")
    return TrafficExamples.joined(parts)


def labelled_rows(
    tables: Tables, columns: list[str], is_attack: bool, labels: Labels, notes: Remarks
) -> Rows:
    """A row's own label counts, where it has one."""
    parts, contrary, foreign = [], 0, 0
    for name, frame in ((table.notes.name, each) for table in tables for each in table.batches):
        kinds = np.full(frame.height, int(is_attack))
        if LABEL in frame.columns:
            codes = labels.encode(frame[LABEL], name)
            kinds = np.where(np.array(labels.names)[codes] == NO_LABEL, kinds, labels.kinds(codes))
        contrary += int((kinds == (not is_attack)).sum())
        foreign += int((kinds == Kind.LEFT_OUT).sum())
        rows = Rows.of(values_of(frame, columns), kinds == Kind.ATTACK)
        parts.append(rows[kinds != Kind.LEFT_OUT])
        if sum(map(len, parts)) >= MOST_ROWS:
            notes.remark(f"Only the first {MOST_ROWS:,} rows are used.")
            break
    tables.reading.log_counts()
    notes.remarks += tables.reading.remarks
    if contrary:
        kind = "benign" if is_attack else "attack"
        notes.remark(f"Took {counted(contrary, 'row')} as {kind}, by the label.")
    if foreign:
        notes.remark(f"Left out {counted(foreign, 'row')} labelled as neither benign nor DDoS.")
    return parts[0].joined(*parts[1:])
