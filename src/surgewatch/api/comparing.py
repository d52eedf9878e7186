"""`compare`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack, get_args

from surgewatch.core.columns import LABEL, PORTS, TIMESTAMP
from surgewatch.core.errors import InputError, require_extra
from surgewatch.core.files import StrPath, check_output
from surgewatch.core.progress import Progress
from surgewatch.core.remarks import Remarks
from surgewatch.core.wording import some_of
from surgewatch.inputs.tables.frames import TableInputs
from surgewatch.inputs.tables.labels import Labels
from surgewatch.inputs.tables.reader import Tables
from surgewatch.research.comparison_result import Comparison
from surgewatch.research.dataset import check_classes, load_rows
from surgewatch.research.methods import ABLATIONS, METHODS, Method
from surgewatch.research.protocols import Protocol, trials
from surgewatch.research.table_model import THRESHOLD
from surgewatch.training.hyperparameters import (
    Hyperparameters,
    check_threshold,
    feature_columns,
    resolve,
)

_MOST_SEEDS = 100


def compare(
    tables: TableInputs,
    *,
    test: TableInputs | None = None,
    protocols: Sequence[Protocol] = (),
    methods: Sequence[str | Method] = (),
    features: Sequence[str] = (),
    label: str | None = None,
    threshold: float = THRESHOLD,
    ablations: bool = False,
    seeds: int = 3,
    max_rows: int = 1_000_000,
    report: StrPath | None = None,
    benign_labels: Sequence[str] = (),
    attack_labels: Sequence[str] = (),
    time_format: str | None = None,
    progress: Progress | None = None,
    **changes: Unpack[Hyperparameters],
) -> Comparison:
    """Train and test several methods under the same splits.

    The protocols are "paper" and "time" unless given, or "other" if there are `test` tables. With
    `ablations`, the methods are both recipes and their variants. An interrupted comparison resumes.
    A method is one of our names, or a `Method` of your own. `features`, `label`, `threshold` and
    further settings are as for `train`, and hold for every method that sets no other.
    Tables of more than `max_rows` are thinned evenly to that many.
    """
    require_extra("comparing", "torch", "onnx", "sklearn", "lightgbm")
    chosen, plan = _methods(methods, ablations, changes), _protocols(protocols, test is not None)
    check_threshold(threshold)
    dropped = changes.get("drop_feature", [])
    required = feature_columns("default", dropped, features)
    if not 1 <= seeds <= _MOST_SEEDS:
        raise InputError(f"the number of seeds must lie between 1 and {_MOST_SEEDS}")
    if max_rows < 1:
        raise InputError(f"max_rows must be 1 or more, not {max_rows}")
    sources = [
        Tables(each, [*required, LABEL], label=label) for each in (tables, test) if each is not None
    ]
    if report is not None:
        check_output(Path(report), [path for source in sources for path in source.paths])
    reading, labels = sources[0].reading, Labels(benign_labels, attack_labels)
    present = set.intersection(*(own for source in sources for own in source.columns.values()))
    wanted = feature_columns("paper", dropped, features)
    columns = [name for name in wanted if name in present]
    if missing := [name for name in wanted if name not in present]:
        reading.remark(f"No method gets {some_of(missing)}, which some tables lack.")
    rows, *other = (load_rows(source, columns, labels, time_format, max_rows) for source in sources)
    for source in sources:
        source.reading.log_counts()
    labels.check()
    labels.log_mapping()
    if "time" in plan and not all(TIMESTAMP in own for own in sources[0].columns.values()):
        reading.remark("Some tables have no times, so the blocks of 'time' follow the file order.")
    if features or set(PORTS) - set(columns):
        chosen = _without_port_ablations(chosen, reading)
    for source in sources[1:]:
        reading.tables += source.reading.tables
        reading.remarks += source.reading.remarks
    check_classes(rows)
    if other and not len(other[0]):
        raise InputError("the test tables hold no benign or attack rows")
    planned = []
    for protocol in plan:
        if not (own := list(trials(protocol, rows, next(iter(other), None), labels, range(seeds)))):
            raise InputError("leave-out needs two attack types or more, with 50 rows for one")
        planned += own
    for trial in planned:
        check_classes(trial.split.training[trial.split.training.is_complete])
        if not len(trial.split.test) or not trial.split.validation.is_complete.any():
            raise InputError(f"{len(rows):,} rows are too few for the protocol '{trial.protocol}'")

    from surgewatch.research.comparing import runs_of, trial_facts

    comparison = Comparison(
        {name: method.title for name, method in chosen.items()},
        [trial_facts(trial, columns, bool(features)) for trial in planned],
        runs_of(planned, chosen, columns, bool(features), threshold, progress),
        reading,
    )
    if report is not None:
        from surgewatch.report.comparison import write_comparison_report

        write_comparison_report(comparison, Path(report))
    return comparison


def _methods(
    given: Sequence[str | Method], ablations: bool, changes: Hyperparameters
) -> dict[str, Method]:
    """A user's own goes by its title."""
    known = METHODS | ABLATIONS
    wanted = [given] if isinstance(given, str | Method) else list(given)
    wanted += ["transformer", "paper", *ABLATIONS] * ablations
    chosen: dict[str, Method] = {}
    for each in wanted or METHODS:
        if not isinstance(each, Method) and each not in known:
            raise InputError(f"there is no method '{each}'; choose among {', '.join(known)}")
        name, method = (each.title, each) if isinstance(each, Method) else (each, known[each])
        if "drop_feature" in method.changes:
            raise InputError("drop_feature holds for all methods, so give it to compare itself")
        if shares := {"test_share", "validation_share"} & {*changes, *method.changes}:
            raise InputError(f"the protocols decide {min(shares)}, so compare does not take it")
        if hasattr(method.classifier, "fit"):
            raise InputError("a classifier is a function of the seed, as in lambda seed: SVC()")
        method = replace(method, changes=changes | method.changes)
        resolve(method.recipe, method.changes)
        if chosen.setdefault(name, method) != method:
            raise InputError(f"two methods are called '{name}'")
    return chosen


def _without_port_ablations(methods: dict[str, Method], notes: Remarks) -> dict[str, Method]:
    kept = {name: method for name, method in methods.items() if not method.swaps_ports}
    if not kept:
        raise InputError("these methods need ports, which some tables lack")
    if left_out := [name for name in methods if name not in kept]:
        notes.remark(f"Left out {some_of(left_out)}, as some tables have no ports.")
    return kept


def _protocols(names: Sequence[Protocol], has_test: bool) -> list[Protocol]:
    chosen: list[Protocol] = [names] if isinstance(names, str) else list(names)  # type: ignore[list-item]
    if unknown := [name for name in chosen if name not in get_args(Protocol)]:
        raise InputError(
            f"there is no protocol '{unknown[0]}'; choose among {', '.join(get_args(Protocol))}"
        )
    if "other" in chosen and not has_test:
        raise InputError("the protocol 'other' needs tables to test on: give --test")
    if has_test:
        chosen.append("other")
    return list(dict.fromkeys(chosen)) or ["paper", "time"]
