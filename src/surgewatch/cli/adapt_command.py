"""`adapt`."""

import logging
from json import dumps
from pathlib import Path
from typing import Literal

import surgewatch
from surgewatch.cli.options import (
    AttackLabels,
    BenignLabels,
    Exports,
    InputArguments,
    Json,
    Model,
    Output,
    TimeFormat,
)
from surgewatch.cli.terminal import print_table, progress_bar

log = logging.getLogger(__name__)


def adapt(
    *,
    output: Output,
    benign: InputArguments | None = None,
    attack: InputArguments | None = None,
    state: Path | None = None,
    model: Model = None,
    kind: Literal["traffic", "table"] | None = None,
    exports: Exports = False,
    sampling_rate: int = 1,
    time_format: TimeFormat = None,
    benign_label: BenignLabels = (),
    attack_label: AttackLabels = (),
    seed: int = 0,
    json: Json = False,
) -> None:
    """Fine-tune a model on your own traffic.

    Args:
        output: The model file to write, for --model.
        benign: Normal traffic: captures, flow archives or flow tables.
        attack: Attacks, one in each file, in which most packets to the victim are the attack.
        state: The state folder of watch, for the incidents that are marked there.
        kind: traffic for detect and watch, or table for score. Flow tables give table if not given.
        sampling_rate: The input holds one packet in this many.
        seed: Decides all that is random; 0 if not given.
    """
    with progress_bar("Adapting") as progress:
        adaptation = surgewatch.adapt(
            output,
            benign=benign or (),
            attack=attack or (),
            state=state,
            model=model,
            kind=kind,
            exports=exports,
            sampling_rate=sampling_rate,
            time_format=time_format,
            benign_labels=benign_label,
            attack_labels=attack_label,
            seed=seed,
            progress=progress,
        )
    if json:
        print(dumps(adaptation.as_dict()))
    else:
        rows = [
            (check.name, *(f"{n:,}" for n in (check.cases, check.wrong_before, check.wrong_after)))
            for check in adaptation.checks
        ]
        print_table(("Held out", "Cases", "Wrong before", "Wrong after"), rows, "")
    users = "score and evaluate" if adaptation.kind == "table" else "detect and watch"
    log.info("Wrote %s, a %s model for %s.", output, adaptation.kind, users)
