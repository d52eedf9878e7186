"""`adapt`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from surgewatch.api.inputs import flow_batches, holds_cic_tables
from surgewatch.columns import LABEL
from surgewatch.errors import InputError, require_extra
from surgewatch.files import Inputs, StrPath, as_paths, check_output, find_files, whole_file
from surgewatch.jit import Records
from surgewatch.model.adaptation import Adaptation, Check
from surgewatch.progress import Progress
from surgewatch.records.survey import Survey
from surgewatch.remarks import Remarks
from surgewatch.wording import counted

if TYPE_CHECKING:
    from surgewatch.learning.dataset import Rows
    from surgewatch.learning.traffic_examples import TrafficExamples
    from surgewatch.tables.reader import Tables

MOST_RECORDS, MOST_ROWS = 4_000_000, 1_000_000
_LEAST_ROWS = 10


def adapt(
    output: StrPath,
    *,
    benign: Inputs = (),
    attack: Inputs = (),
    state: StrPath | None = None,
    model: StrPath | None = None,
    kind: Literal["traffic", "table"] | None = None,
    exports: bool = False,
    sampling_rate: int = 1,
    time_format: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Adaptation:
    """Fine-tune a model on your own traffic, and write it unless it has forgotten attacks.

    CICFlowMeter tables give a table model, for `score`, unless `kind` says otherwise. All else
    gives a traffic model, for `detect` and `watch`. `state` adds the incidents marked there.
    """
    require_extra("adapting", "torch", "onnx")
    normal, attacks = (as_paths(each) if each else [] for each in (benign, attack))
    if not normal and state is None:
        raise InputError("give normal traffic with --benign, or marked incidents with --state")
    if not 0 <= seed < 1 << 63:
        raise InputError(f"the seed must lie between 0 and 2**63, not {seed}")
    files = [path for given in (normal, attacks) if given for path, _ in find_files(given)]
    check_output(Path(output), [*files, *([Path(model)] if model else [])])
    kind = kind or ("table" if state is None and holds_cic_tables(normal) else "traffic")
    notes = Remarks()
    with whole_file(Path(output)) as scratch:
        if kind == "table":
            if state is not None:
                raise InputError("marked incidents adapt the traffic model, not the table model")
            checks = _adapt_table(normal, attacks, model, scratch, notes, seed, progress)
        else:
            from surgewatch.detection.features import NAMES
            from surgewatch.learning.own_examples import tagged
            from surgewatch.learning.traffic_adaptation import adapt_traffic_model
            from surgewatch.model.traffic_model import TrafficModel

            def read(paths: list[Path]) -> Records:
                survey = Survey(sampling_rate, None)
                return _first_records(
                    flow_batches(paths, survey, exports, time_format, None), notes
                )

            base, marked = TrafficModel(model, NAMES), _marked(state)
            own = (
                [read([path]) for path in normal],
                [tagged(read([path])) for path, _ in (find_files(attacks) if attacks else ())],
            )
            checks = adapt_traffic_model(base, *own, marked, scratch, seed, progress)
        adaptation = Adaptation(kind, [check for check in checks if check.cases], notes.remarks)
        adaptation.refuse_if_forgetful()
    return adaptation


def _first_records(batches: Iterator[Records], notes: Remarks) -> Records:
    parts: list[Records] = []
    for flows in batches:
        parts.append(flows)
        if sum(map(len, parts)) >= MOST_RECORDS:
            notes.remark(
                f"Only the first {MOST_RECORDS:,} packets or records of an input are used."
            )
            break
    if not sum(map(len, parts)):
        raise InputError("an input holds no traffic to learn from")
    return np.concatenate(parts)[:MOST_RECORDS]


def _marked(state: StrPath | None) -> "TrafficExamples":
    from surgewatch.learning.traffic_examples import TrafficExamples, marked_examples
    from surgewatch.service.store import Store, readable

    if state is None:
        return TrafficExamples.joined([])
    with readable(Path(state)), closing(Store(Path(state), create=False)) as store:
        marked = store.marked_windows()
    if not marked:
        raise InputError(f"{state}: no incident is marked; use 'surgewatch incidents ID --mark'")
    return TrafficExamples.joined([marked_examples(*each) for each in marked])


def _adapt_table(
    normal: list[Path],
    attacks: list[Path],
    model: StrPath | None,
    output: Path,
    notes: Remarks,
    seed: int,
    progress: Progress | None,
) -> list[Check]:
    from surgewatch.learning.table_adaptation import adapted_table_model
    from surgewatch.model.table_model import TableModel
    from surgewatch.tables.reader import Tables

    base = TableModel.load(model)
    columns = list(base.encoding.columns)
    sources = {
        given is attacks: Tables(given, base.encoding.required)
        for given in (normal, attacks)
        if given
    }
    first, *others = (
        _rows(tables, columns, is_attack, notes) for is_attack, tables in sources.items()
    )
    rows = first.joined(*others)
    if (count := int((~rows.is_attack).sum())) < _LEAST_ROWS:
        raise InputError(
            f"adapting needs {_LEAST_ROWS} benign flows or more, and there are {count}"
        )
    dialects = [
        name
        for tables in sources.values()
        for table in tables.reading.tables
        for name in table.dialects
    ]
    adapted, checks = adapted_table_model(base, rows, dialects, seed, progress)
    output.write_bytes(adapted.file.content)
    return checks


def _rows(tables: "Tables", columns: list[str], is_attack: bool, notes: Remarks) -> "Rows":
    """A row's own label counts, where it has one."""
    from surgewatch.learning.dataset import Rows
    from surgewatch.model.encoding import values_of
    from surgewatch.tables.labels import NO_LABEL, Kind, Labels

    labels, parts, contrary, foreign = Labels([], []), [], 0, 0
    for name, frame in ((table.notes.name, each) for table in tables for each in table.batches):
        kinds = np.full(frame.height, int(is_attack))
        if LABEL in frame.columns:
            codes = labels.encode(frame[LABEL], name)
            kinds = np.where(np.array(labels.names)[codes] == NO_LABEL, kinds, labels.kinds(codes))
        contrary += int((kinds == (not is_attack)).sum())
        foreign += int((kinds == Kind.LEFT_OUT).sum())
        parts.append(
            Rows.of(values_of(frame, columns), kinds == Kind.ATTACK)[kinds != Kind.LEFT_OUT]
        )
        if sum(map(len, parts)) >= MOST_ROWS:
            notes.remark(f"Only the first {MOST_ROWS:,} rows are used.")
            break
    tables.reading.log_counts()
    if contrary:
        kind = "benign" if is_attack else "attack"
        notes.remark(f"Took {counted(contrary, 'row')} as {kind}, by the label.")
    if foreign:
        notes.remark(f"Left out {counted(foreign, 'row')} labelled as neither benign nor DDoS.")
    return parts[0].joined(*parts[1:])
