"""The detection loop."""

import time
from dataclasses import replace
from functools import lru_cache
from threading import Event as Flag
from weakref import WeakKeyDictionary

import numpy as np

from surgewatch.detection.detector import Detector
from surgewatch.detection.features import NAMES
from surgewatch.exports.collector import Collector
from surgewatch.exports.conversion import flows_from
from surgewatch.exports.exporter import Exporter
from surgewatch.exports.records import Fault
from surgewatch.jit import Records
from surgewatch.model.traffic_model import TrafficModel
from surgewatch.packets.addresses import Prefixes, longest_match, parsed
from surgewatch.packets.container import NANOSECONDS
from surgewatch.packets.datagrams import DATAGRAM, Datagrams
from surgewatch.packets.hashing import new_key
from surgewatch.records.flow import FLOW
from surgewatch.service.intake import Intake
from surgewatch.service.journal import Journal, Learned
from surgewatch.service.settings import Settings
from surgewatch.service.status import ExporterStatus, FeedStatus, Status
from surgewatch.service.traffic import Traffic

_CYCLE_SECONDS, _BASELINE_SECONDS = 0.025, 10
_TOP_TARGETS, _RUNNING_SECONDS = 10, 20
_DISORDER_NS, _STRANGER_NS = 3 * NANOSECONDS // 2, 600 * NANOSECONDS


class Engine:
    def __init__(self, settings: Settings, intake: Intake, journal: Journal) -> None:
        self._settings, self._intake, self._journal = settings, intake, journal
        model = TrafficModel(settings.model, NAMES)
        _compile(model, has_exports=bool(settings.listen))
        protected = Prefixes([str(prefix) for prefix in settings.protect])
        self._detector = Detector(model, new_key(), protected, updates=True)
        self._saved_revisions: WeakKeyDictionary[Exporter, int] = WeakKeyDictionary()
        self._name_of = lru_cache(4096)(self._exporter_name)
        self._started_ns = time.time_ns()
        self.status = Status(self._started_ns)
        self.traffic = Traffic()

    def run(self, stopping: Flag, baselines: Records | None) -> None:
        self._detector.advance(self._intake.drained_ns())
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
        running_since = time.time() - _RUNNING_SECONDS
        self._journal.add(
            [
                replace(
                    each,
                    interrupted=each.kind == "end"
                    and each.incident.end.timestamp() > running_since,
                )
                for each in self._detector.finish()
            ]
        )

    def _cycle(self) -> None:
        drained_ns = self._intake.drained_ns()
        for flows in self._intake.flows(drained_ns):
            # The detector would take records from much earlier for another recording.
            earliest_ns = min(self._detector.now_ns, time.time_ns()) - _DISORDER_NS
            np.maximum(flows["arrival_ns"], earliest_ns, out=flows["arrival_ns"])
            self.traffic.add(flows)
            self._journal.add(self._detector.add(flows))
        self._journal.add(self._detector.advance(drained_ns))

    def _learned(self, with_baselines: bool) -> Learned:
        learned = Learned(baselines=self._detector.baselines() if with_baselines else None)
        for exporter in self._intake.collector.exporters.values():
            if exporter.datagrams and self._saved_revisions.get(exporter) != exporter.revision:
                learned.exporters[exporter.address] = exporter.heard_ns, exporter.saved()
                self._saved_revisions[exporter] = exporter.revision
            if exporter.datagrams and with_baselines:
                learned.heard_ns[exporter.address] = exporter.heard_ns
        return learned

    def _exporter_name(self, address: str) -> str:
        sender = longest_match(self._settings.exporters, parsed(address))
        return sender.name if sender else ""

    def _report(self, seconds: float) -> None:
        intake, counts, before = self._intake, self._detector.counts, self.status
        now_ns, traffic = time.time_ns(), self.traffic
        pps, bps = traffic.close_second(now_ns, seconds)
        faults = (Fault.NOT_AN_EXPORT, Fault.NOT_ALLOWED, Fault.TOO_MANY_EXPORTERS)
        self.status = Status(
            time_ns=now_ns,
            records=traffic.records,
            packets=traffic.packets,
            ip_bytes=traffic.ip_bytes,
            records_per_second=round((traffic.records - before.records) / seconds),
            pps=pps,
            bps=bps,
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
            strangers=[
                address
                for address, heard_ns in intake.collector.strangers.items()
                if now_ns - heard_ns < _STRANGER_NS
            ],
            feeds=[FeedStatus.of(each) for each in intake.backlogs],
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
        self._journal.review(self.status)


def _compile(model: TrafficModel, has_exports: bool) -> None:
    """Kernels load at their first call, which must not be in the first attack."""
    detector, flows = Detector(model, new_key(), targets=16), np.zeros(200, FLOW)
    flows["arrival_ns"] = flows["end_ns"] = time.time_ns()
    flows["packets"] = flows["weight"] = flows["ip_bytes"] = 1
    Traffic().add(flows)
    detector.add(flows)
    detector.finish()
    detector.restore(detector.baselines())
    if has_exports:
        flows_from(Collector({}).decode(Datagrams(np.empty(0, np.uint8), np.empty(0, DATAGRAM))))
