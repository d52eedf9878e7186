"""`flows`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import surgewatch
from surgewatch.cli.options import Exports, InputArguments, Output, Switch, Workers
from surgewatch.cli.terminal import progress_bar
from surgewatch.core.files import check_output
from surgewatch.core.wording import counted
from surgewatch.core.workers import checked_workers

log = logging.getLogger(__name__)

_LONGEST_KEY_FILE = 4096


def flows(
    captures: InputArguments,
    /,
    *,
    output: Output,
    exports: Exports = False,
    sampling_rate: int = 1,
    dialect: Literal["surgewatch", "cic2019"] = "surgewatch",
    idle_timeout: float | None = None,
    active_timeout: float = 120,
    max_flows: int = 1 << 20,
    anonymize: Switch = False,
    key_file: Path | None = None,
    attacker: Sequence[str] = (),
    victim: Sequence[str] = (),
    attack_start: str | None = None,
    attack_end: str | None = None,
    attack_label: str | None = None,
    workers: Workers = None,
) -> None:
    """Turn captures into a CICFlowMeter table, or exported records into rows.

    Args:
        captures: pcap or pcapng files, folders of them, or - for standard input.
        output: The .csv or .parquet file to write.
        sampling_rate: With --exports, the rate to use in place of the announced one.
        dialect: cic2019 repeats the quirks of the meter that made CIC-DDoS2019.
        idle_timeout: Seconds of silence that end a flow; 60 if not given.
        active_timeout: Seconds after which a flow goes on in a new row; 120 if not given.
        max_flows: Flows held at once, at up to 600 bytes each; 1,048,576 if not given.
        anonymize: Replace addresses, keeping shared prefixes, under a key used once.
        key_file: Anonymize under the 32 secret bytes of this file, so that runs agree.
        attacker: Label the flows of this address or prefix as the attack; repeatable.
        victim: Label the flows of this address or prefix as the attack; repeatable.
        attack_start: Label only flows that were open after this ISO time; UTC unless it says.
        attack_end: Label only flows that were open before this ISO time.
        attack_label: The label of those flows, DDoS if not given; alone, it labels all flows.
    """
    if workers is not None:  # Polars reads this as it is imported
        os.environ.setdefault("POLARS_MAX_THREADS", str(checked_workers(workers)))
    key = None
    if key_file:
        check_output(output, [key_file])
        with key_file.open("rb") as file:
            key = file.read(_LONGEST_KEY_FILE)
    with progress_bar("Metering") as progress:
        table = surgewatch.flows(
            captures,
            exports=exports,
            sampling_rate=sampling_rate,
            dialect=dialect,
            idle_timeout=idle_timeout,
            active_timeout=active_timeout,
            max_flows=max_flows,
            anonymize=anonymize,
            key=key,
            attackers=attacker,
            victims=victim,
            attack_start=attack_start,
            attack_end=attack_end,
            attack_label=attack_label,
            workers=workers,
            progress=progress,
        )
        table.write(output)
    made, packets = table.notes.meter.flows, table.notes.capture.packets
    log.info("Wrote %s: %s from %s.", output, counted(made, "flow"), counted(packets, "packet"))
