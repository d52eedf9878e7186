"""`adapt`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from surgewatch.api import own_inputs
from surgewatch.core.errors import InputError, require_extra
from surgewatch.core.files import (
    StrPath,
    as_paths,
    check_output,
    display_name,
    find_files,
    whole_file,
)
from surgewatch.core.flow import Flows
from surgewatch.core.progress import Progress
from surgewatch.core.remarks import Remarks
from surgewatch.daemon.storage.store import FILE_NAME
from surgewatch.detection.classifier import TrafficModel
from surgewatch.inputs.base import ReadOptions
from surgewatch.inputs.formats import kind_of, open_files
from surgewatch.inputs.summary import InputSummary
from surgewatch.inputs.tables.frames import TableInputs, as_files
from surgewatch.inputs.tables.labels import NO_LABEL, Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.table_model import TableModel
from surgewatch.training.adaptation import Adaptation, Check
from surgewatch.training.hyperparameters import check_seed

_LEAST_ROWS = 10


def adapt(
    output: StrPath,
    *,
    benign: TableInputs = (),
    attack: TableInputs = (),
    state: StrPath | None = None,
    model: StrPath | None = None,
    kind: Literal["traffic", "table"] | None = None,
    exports: bool = False,
    sampling_rate: int = 1,
    time_format: str | None = None,
    benign_labels: Sequence[str] = (),
    attack_labels: Sequence[str] = (),
    seed: int = 0,
    progress: Progress | None = None,
) -> Adaptation:
    """Fine-tune a model on your own traffic, and write it unless it has forgotten attacks.

    CICFlowMeter tables give a table model, for `score`, unless `kind` says otherwise. All else
    gives a traffic model, for `detect` and `watch`. `state` adds the incidents marked there.
    """
    require_extra("adapting", "torch", "onnx")
    benign, attack = as_files(benign), as_files(attack)
    normal, attacks = (as_paths(each) if each else [] for each in (benign, attack))
    folder = None if state is None else Path(state)
    if not normal and folder is None:
        raise InputError("give normal traffic with --benign, or marked incidents with --state")
    check_seed(seed)
    files = [path for given in (normal, attacks) if given for path, _ in find_files(given)]
    files += folder.glob(f"{FILE_NAME}*") if folder else ()
    check_output(Path(output), [*files, *([Path(model)] if model else [])])
    kind = kind or ("table" if folder is None and kind_of(normal) == "cic tables" else "traffic")
    notes, labels = Remarks(), Labels(benign_labels, attack_labels)

    def read(path: Path) -> tuple[str, Flows]:
        summary = InputSummary(sampling_rate, None, remarks=notes.remarks)
        batches = open_files(
            [path], ReadOptions(exports, sampling_rate, time_format), summary
        ).batches()
        return display_name(path), own_inputs.first_records(path, batches, notes)

    with whole_file(Path(output)) as scratch:
        if kind == "table":
            if folder or exports or sampling_rate != 1 or time_format:
                raise InputError(
                    "--state, --exports, --sampling-rate and --time-format are for a traffic "
                    "model: give --kind traffic, or leave them out"
                )
            checks = _adapt_table(normal, attacks, labels, model, scratch, notes, seed, progress)
        else:
            from surgewatch.training.traffic_adaptation import adapt_traffic_model

            base, marked = (
                TrafficModel(model),
                own_inputs.marked_windows(folder, notes),
            )
            for path in normal:
                own_inputs.refuse_labelled_attacks(path, labels)
            own = dict(map(read, normal)), dict(map(read, own_inputs.attack_files(attacks, notes)))
            checks = adapt_traffic_model(base, *own, marked, scratch, notes, seed, progress)
        adaptation = Adaptation(kind, [check for check in checks if check.cases], notes.remarks)
        adaptation.refuse_if_forgetful()
    return adaptation


def _adapt_table(
    normal: list[Path],
    attacks: list[Path],
    labels: Labels,
    model: StrPath | None,
    output: Path,
    notes: Remarks,
    seed: int,
    progress: Progress | None,
) -> list[Check]:
    from surgewatch.research.table_adaptation import adapted_table_model

    base = TableModel.load(model)
    sources = {
        given is attacks: Tables(given, base.encoding.required)
        for given in (normal, attacks)
        if given
    }
    first, *others = (
        own_inputs.labelled_rows(tables, list(base.encoding.columns), is_attack, labels, notes)
        for is_attack, tables in sources.items()
    )
    if set(labels.names) - {NO_LABEL}:
        labels.check()
    rows = first.joined(*others)
    if (count := int((~rows.is_attack).sum())) < _LEAST_ROWS:
        raise InputError(
            f"adapting needs {_LEAST_ROWS} benign flows or more, and there are {count}"
        )
    read = [table for tables in sources.values() for table in tables.reading.tables]
    dialects = [name for table in read for name in table.dialects]
    adapted, checks = adapted_table_model(base, rows, dialects, seed, progress)
    output.write_bytes(adapted.file.content)
    return checks
