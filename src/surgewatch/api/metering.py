"""`flows`."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal

import polars as pl

from surgewatch.core.background import in_background
from surgewatch.core.errors import InputError
from surgewatch.core.files import Paths
from surgewatch.core.progress import Progress
from surgewatch.core.wording import counted
from surgewatch.core.workers import checked_workers
from surgewatch.inputs.pcap.capture import CaptureNotes, Captures
from surgewatch.research.frame_stream import FrameStream
from surgewatch.research.meter.flow_meter import FlowMeter, MeterCounts
from surgewatch.research.meter.frames import identities_of, to_frame
from surgewatch.research.meter.labelling import KnownAttack
from surgewatch.research.meter.options import SECOND, MeterOptions
from surgewatch.research.meter.output import Identities

if TYPE_CHECKING:
    from surgewatch.research.meter.anonymize import Anonymizer

log = logging.getLogger(__name__)

_LONGEST_TIMEOUT = 86_400
_MOST_FLOWS = 1 << 26


@dataclass
class Metering:
    capture: CaptureNotes
    meter: MeterCounts
    attack_flows: int = 0


def flows(
    captures: Paths,
    *,
    exports: bool = False,
    sampling_rate: int = 1,
    dialect: Literal["surgewatch", "cic2019"] = "surgewatch",
    idle_timeout: float | None = None,
    active_timeout: float = 120,
    max_flows: int = 1 << 20,
    anonymize: bool = False,
    key: bytes | None = None,
    attackers: Sequence[str] = (),
    victims: Sequence[str] = (),
    attack_start: datetime | str | None = None,
    attack_end: datetime | str | None = None,
    attack_label: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> FrameStream[Metering]:
    """The CICFlowMeter table of captures, in the order of the flows' first packets.

    Time-outs are in seconds; a flow is idle after 60 unless told otherwise. Giving a `key` turns
    `anonymize` on and makes its map repeatable. Giving attackers, victims or the attack's times
    labels the flows that match as `attack_label` (DDoS), and all others as BENIGN.

    With `exports`, the captures hold NetFlow, IPFIX or sFlow, and each record becomes a row;
    `sampling_rate` then replaces the rate that the exporter announces.

    If `workers` is 1, reading and metering get no threads of their own.
    """
    if not 1 <= max_flows <= _MOST_FLOWS:
        raise InputError(f"max_flows must lie between 1 and {_MOST_FLOWS:,}, not {max_flows}")
    policy = _policy(dialect, idle_timeout, active_timeout)
    cores = checked_workers(workers)
    attack = None
    if attackers or victims or attack_start or attack_end or attack_label:
        attack_label = attack_label or "DDoS"
        attack = KnownAttack(attackers, victims, attack_start, attack_end)
    anonymizer = None
    if anonymize or key is not None:
        from surgewatch.research.meter.anonymize import KEY_BYTES, Anonymizer

        anonymizer = Anonymizer(secrets.token_bytes(KEY_BYTES) if key is None else key)
    if exports:
        if attack or policy != _policy("surgewatch", None, 120):
            raise InputError("dialects, time-outs and labels do not apply to exported records")
        return _exported(captures, sampling_rate, anonymizer, cores, progress)
    if sampling_rate != 1:
        raise InputError("a sampling rate applies to exported records only; add --exports")
    source, meter = Captures(captures, progress), FlowMeter(policy, max_flows)
    notes = Metering(source.notes, meter.counts)

    def frames() -> Iterator[pl.DataFrame]:
        blocks = meter.blocks(in_background(source.batches(), ahead=4, cores=cores))
        for block in in_background(blocks, ahead=2, cores=cores):
            identities, labels = identities_of(block), pl.lit("No Label")
            if attack:
                matches = pl.Series(attack.matches(identities))
                notes.attack_flows += int(matches.sum())
                labels = pl.when(matches).then(pl.lit(attack_label)).otherwise(pl.lit("BENIGN"))
            if anonymizer:
                _anonymize(anonymizer, identities)
            yield to_frame(block, labels, policy.cic2019)
        _log_counts(notes, attack_label)

    return FrameStream(frames(), notes, source.paths)


def _exported(
    captures: Paths,
    sampling_rate: int,
    anonymizer: Anonymizer | None,
    cores: int,
    progress: Progress | None,
) -> FrameStream[Metering]:
    from surgewatch.inputs.netflow.captured import CapturedExports
    from surgewatch.inputs.netflow.frames import records_frame

    source = CapturedExports(captures, sampling_rate, progress)
    notes = Metering(source.captures.notes, MeterCounts())

    def frames() -> Iterator[pl.DataFrame]:
        for decoded in in_background(iter(source), ahead=4, cores=cores):
            notes.meter.flows += len(decoded.records)
            if anonymizer:
                _anonymize(anonymizer, decoded.records)
            frame = records_frame(decoded)
            yield frame.drop("exporter") if anonymizer else frame

    return FrameStream(frames(), notes, source.captures.paths)


def _anonymize(anonymizer: Anonymizer, flows: Identities) -> None:
    anonymizer.map(flows["source_high"], flows["source_low"])
    anonymizer.map(flows["destination_high"], flows["destination_low"])


def _policy(dialect: str, idle_timeout: float | None, active_timeout: float) -> MeterOptions:
    if dialect not in ("surgewatch", "cic2019"):
        raise InputError(f"there is no dialect '{dialect}'; choose surgewatch or cic2019")
    if dialect == "cic2019" and idle_timeout is not None:
        raise InputError("the cic2019 dialect has no idle time-out")
    idle, active = 60 if idle_timeout is None else idle_timeout, active_timeout
    if not (0 < idle <= _LONGEST_TIMEOUT and 0 < active <= _LONGEST_TIMEOUT):
        raise InputError(f"a time-out must be above 0 and at most {_LONGEST_TIMEOUT:,} seconds")
    return MeterOptions(dialect == "cic2019", round(idle * SECOND), round(active * SECOND))


def _log_counts(notes: Metering, attack_label: str | None) -> None:
    notes.capture.log_counts()
    counts = notes.meter
    for count, noun in (
        (counts.single_packet_flows_left_out, "one-packet flow"),
        (counts.ipv6_packets_left_out, "IPv6 packet"),
    ):
        if count:
            log.warning("The cic2019 dialect left out %s.", counted(count, noun))
    if counts.written_early:
        log.warning(
            "The flow table was full, so %s left it early; later packets of theirs, if any, "
            "form new flows. Raise --max-flows to keep them whole.",
            counted(counts.written_early, "flow"),
        )
    if attack_label is not None:
        level = logging.INFO if notes.attack_flows else logging.WARNING
        log.log(level, "Labelled %s as %s.", counted(notes.attack_flows, "flow"), attack_label)
