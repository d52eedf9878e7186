"""The detection loop."""

import time
from collections import deque
from functools import cache
from threading import Event as Flag

import numpy as np

from surgewatch.detection.detector import Detector
from surgewatch.detection.features import NAMES
from surgewatch.exports.collector import Collector
from surgewatch.exports.conversion import flows_from
from surgewatch.exports.records import Fault
from surgewatch.jit import Records, kernel
from surgewatch.model.traffic_model import TrafficModel
from surgewatch.packets.addresses import Prefixes, longest_match, parsed
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.datagrams import DATAGRAM, Datagrams
from surgewatch.packets.hashing import new_key
from surgewatch.records.flow import FLOW
from surgewatch.service.intake import SETTLING_NS, Intake
from surgewatch.service.journal import Journal, Learned
from surgewatch.service.settings import Settings
from surgewatch.service.status import ExporterStatus, FeedStatus, Status

_CYCLE_SECONDS, _BASELINE_SECONDS = 0.025, 10
_TRAFFIC_SECONDS, _TOP_TARGETS = 900, 10


class Engine:
    def __init__(self, settings: Settings, intake: Intake, journal: Journal) -> None:
        self._settings, self._intake, self._journal = settings, intake, journal
        model = TrafficModel(settings.model, NAMES)
        _compile(model, has_exports=bool(settings.listen))
        protected = Prefixes([str(prefix) for prefix in settings.protect])
        self._detector = Detector(model, new_key(), protected, updates=True)
        self._totals = np.zeros(3)
        self._saved_revisions: dict[str, int] = {}
        self._name_of = cache(self._exporter_name)
        self._started_ns = time.time_ns()
        self.status = Status(self._started_ns)
        self.traffic: deque[tuple[int, float, float]] = deque(maxlen=_TRAFFIC_SECONDS)
        """Nanoseconds since 1970, packets and bits a second."""

    def run(self, stopping: Flag, baselines: Records | None) -> None:
        self._detector.advance(time.time_ns() - SETTLING_NS)
        if baselines is not None:
            self._detector.restore(baselines)
        reported = saved = began = time.monotonic()
        while not stopping.wait(max(began + _CYCLE_SECONDS - time.monotonic(), 0)):
            began = time.monotonic()
            self._cycle()
            if began - reported >= 1:
                self._report(began - reported)
                with_baselines = began - saved >= _BASELINE_SECONDS
                self._journal.keep(self._learned(with_baselines))
                reported, saved = began, began if with_baselines else saved
        self._cycle()
        self._journal.keep(self._learned(with_baselines=True))
        self._journal.add(self._detector.finish())

    def _cycle(self) -> None:
        now_ns = time.time_ns()
        for flows in self._intake.flows(now_ns):
            _add_up(flows, self._totals)
            self._journal.add(self._detector.add(flows))
        self._journal.add(self._detector.advance(now_ns - SETTLING_NS))

    def _learned(self, with_baselines: bool) -> Learned:
        exporters = {
            exporter.address: (exporter.heard_ns, exporter.saved())
            for exporter in self._intake.collector.exporters.values()
            if exporter.datagrams
            and self._saved_revisions.get(exporter.address) != exporter.revision
        }
        heard = {}
        for exporter in self._intake.collector.exporters.values():
            if exporter.datagrams:
                self._saved_revisions[exporter.address] = exporter.revision
                heard[exporter.address] = exporter.heard_ns
        baselines = self._detector.baselines() if with_baselines else None
        return Learned(exporters, heard if with_baselines else {}, baselines)

    def _exporter_name(self, address: str) -> str:
        sender = longest_match(self._settings.exporters, parsed(address))
        return sender.name if sender else ""

    def _report(self, seconds: float) -> None:
        intake, counts, before = self._intake, self._detector.counts, self.status
        now_ns, (records, packets, ip_bytes) = time.time_ns(), self._totals.tolist()
        faults = (Fault.NOT_AN_EXPORT, Fault.NOT_ALLOWED, Fault.TOO_MANY_EXPORTERS)
        self.status = Status(
            time_ns=now_ns,
            records=int(records),
            packets=packets,
            ip_bytes=ip_bytes,
            records_per_second=round((records - before.records) / seconds),
            pps=round((packets - before.packets) / seconds),
            bps=round(8 * (ip_bytes - before.ip_bytes) / seconds),
            lag_seconds=round(intake.worst_lag_seconds, 3),
            overload_sampling=round(intake.worst_sampling, 2),
            windows_judged=counts.windows_judged,
            dropped={fault.name.lower(): intake.collector.faults[fault] for fault in faults}
            | {
                "records_sampled_out": intake.sampled_out,
                "windows_over_budget": counts.windows_over_budget,
                "windows_too_thin": counts.windows_too_thin,
                "targets_displaced": counts.targets_displaced,
            },
            strangers=list(intake.collector.strangers),
            feeds=[
                FeedStatus(
                    each.feed.name, each.feed.unit, each.received, each.kernel_drops, each.shed
                )
                for each in intake.backlogs
            ],
            exporters=[
                ExporterStatus.of(
                    each,
                    self._name_of(each.address),
                    max(now_ns - (each.heard_ns or self._started_ns), 0) / NANOSECONDS,
                    self._settings.silent_seconds,
                )
                for each in intake.collector.exporters.values()
            ],
            top_targets=self._detector.busiest(_TOP_TARGETS),
        )
        intake.worst_lag_seconds, intake.worst_sampling = 0, 1
        self.traffic.append((now_ns, self.status.pps, self.status.bps))
        self._journal.review(self.status)


@kernel
def _add_up(flows: Records, totals: np.ndarray) -> None:
    for index in range(len(flows)):
        totals[1] += flows[index].packets * flows[index].weight
        totals[2] += flows[index].ip_bytes * flows[index].weight
    totals[0] += len(flows)


def _compile(model: TrafficModel, has_exports: bool) -> None:
    """Kernels load at their first call, which must not be in the first attack."""
    detector, flows = Detector(model, new_key(), targets=16), np.zeros(200, FLOW)
    flows["arrival_ns"] = flows["end_ns"] = time.time_ns()
    flows["packets"] = flows["weight"] = flows["ip_bytes"] = 1
    _add_up(flows, np.zeros(3))
    detector.add(flows)
    detector.finish()
    detector.restore(detector.baselines())
    if has_exports:
        flows_from(Collector({}).decode(Datagrams(np.empty(0, np.uint8), np.empty(0, DATAGRAM))))
