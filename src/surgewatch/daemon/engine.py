"""The detection loop."""

import time
from dataclasses import replace
from functools import lru_cache
from threading import Event as Flag
from weakref import WeakKeyDictionary

import numpy as np

from surgewatch.config import Settings
from surgewatch.core.addresses import PrefixSet, longest_match, parsed
from surgewatch.core.flow import FLOW
from surgewatch.core.hashing import new_key
from surgewatch.core.jit import Records
from surgewatch.core.units import NANOSECONDS
from surgewatch.daemon.dispatcher import Dispatcher
from surgewatch.daemon.link_rates import LinkRates
from surgewatch.daemon.status import ExporterStatus, FeedStatus, Status
from surgewatch.daemon.storage.writer import Snapshot
from surgewatch.detection.classifier import TrafficModel
from surgewatch.detection.features import FEATURE_NAMES
from surgewatch.detector import Detector
from surgewatch.inputs.live.feeds import LiveInput
from surgewatch.inputs.netflow.collector import Collector
from surgewatch.inputs.netflow.conversion import flows_from
from surgewatch.inputs.netflow.exporter import Exporter
from surgewatch.inputs.netflow.records import Fault
from surgewatch.inputs.pcap.datagrams import DATAGRAM, Datagrams

_CYCLE_SECONDS = 0.025
_BASELINE_SECONDS = 10
_TOP_TARGETS = 10
_RUNNING_SECONDS = 20
_DISORDER_NS = 3 * NANOSECONDS // 2
_STRANGER_NS = 600 * NANOSECONDS


class Engine:
    def __init__(self, settings: Settings, live_input: LiveInput, dispatcher: Dispatcher) -> None:
        self._settings, self._live_input, self._dispatcher = settings, live_input, dispatcher
        model = TrafficModel(settings.model, FEATURE_NAMES)
        _compile(model, has_exports=bool(settings.listen))
        protected = PrefixSet([str(prefix) for prefix in settings.protect])
        self._detector = Detector(model, new_key(), protected, updates=True)
        self._saved_revisions: WeakKeyDictionary[Exporter, int] = WeakKeyDictionary()
        self._name_of = lru_cache(4096)(self._exporter_name)
        self._started_ns = time.time_ns()
        self.status = Status(self._started_ns)
        self.traffic = LinkRates()

    def run(self, stopping: Flag, baselines: Records | None) -> None:
        self._detector.advance(self._live_input.drained_ns())
        if baselines is not None:
            self._detector.restore(baselines)
        reported = saved = began = time.monotonic()
        while not stopping.wait(max(began + _CYCLE_SECONDS - time.monotonic(), 0)):
            began = time.monotonic()
            self._cycle()
            if began - reported >= 1:
                self._report(began - reported)
                with_baselines = began - saved >= _BASELINE_SECONDS
                self._dispatcher.writer.add_snapshot(self._snapshot(with_baselines))
                reported, saved = began, began if with_baselines else saved
        self._cycle()
        self._dispatcher.writer.add_snapshot(self._snapshot(with_baselines=True))
        running_since = time.time() - _RUNNING_SECONDS
        self._dispatcher.inbox.put(
            *[
                replace(
                    each,
                    interrupted=each.kind == "end"
                    and each.incident.end.timestamp() > running_since,
                )
                for each in self._detector.finish()
            ]
        )

    def _cycle(self) -> None:
        drained_ns = self._live_input.drained_ns()
        for flows in self._live_input.flows(drained_ns):
            # The detector would take records from much earlier for another recording.
            earliest_ns = min(self._detector.now_ns, time.time_ns()) - _DISORDER_NS
            np.maximum(flows["arrival_ns"], earliest_ns, out=flows["arrival_ns"])
            self.traffic.add(flows)
            self._dispatcher.inbox.put(*self._detector.add(flows))
        self._dispatcher.inbox.put(*self._detector.advance(drained_ns))

    def _snapshot(self, with_baselines: bool) -> Snapshot:
        snapshot = Snapshot(baselines=self._detector.baselines() if with_baselines else None)
        for exporter in self._live_input.collector.exporters.values():
            if exporter.datagrams and self._saved_revisions.get(exporter) != exporter.revision:
                snapshot.exporters[exporter.address] = exporter.heard_ns, exporter.saved()
                self._saved_revisions[exporter] = exporter.revision
            if exporter.datagrams and with_baselines:
                snapshot.heard_ns[exporter.address] = exporter.heard_ns
        return snapshot

    def _exporter_name(self, address: str) -> str:
        sender = longest_match(self._settings.exporters, parsed(address))
        return sender.name if sender else ""

    def _report(self, seconds: float) -> None:
        live_input, counts, before = self._live_input, self._detector.counts, self.status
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
            lag_seconds=round(live_input.worst_lag_seconds, 3),
            overload_sampling=round(live_input.worst_sampling, 2),
            windows_judged=counts.windows_judged,
            dropped={fault.name.lower(): live_input.collector.faults[fault] for fault in faults}
            | {
                "records_sampled_out": live_input.sampled_out,
                "windows_over_budget": counts.windows_over_budget,
                "windows_too_thin": counts.windows_too_thin,
                "targets_displaced": counts.targets_displaced,
            },
            strangers=[
                address
                for address, heard_ns in live_input.collector.strangers.items()
                if now_ns - heard_ns < _STRANGER_NS
            ],
            feeds=[FeedStatus.of(each) for each in live_input.backlogs],
            exporters=[
                ExporterStatus.of(
                    each,
                    self._name_of(each.address),
                    max(now_ns - (each.heard_ns or self._started_ns), 0) / NANOSECONDS,
                    self._settings.silent_seconds,
                )
                for each in live_input.collector.exporters.values()
            ],
            top_targets=self._detector.busiest(_TOP_TARGETS),
        )
        live_input.worst_lag_seconds, live_input.worst_sampling = 0, 1
        self._dispatcher.inbox.put(self.status)


def _compile(model: TrafficModel, has_exports: bool) -> None:
    """Kernels load at their first call, which must not be in the first attack."""
    detector, flows = Detector(model, new_key(), targets=16), np.zeros(200, FLOW)
    flows["arrival_ns"] = flows["end_ns"] = time.time_ns()
    flows["packets"] = flows["sampling_rate"] = flows["ip_bytes"] = 1
    LinkRates().add(flows)
    detector.add(flows)
    detector.finish()
    detector.restore(detector.baselines())
    if has_exports:
        flows_from(Collector({}).decode(Datagrams(np.empty(0, np.uint8), np.empty(0, DATAGRAM))))
