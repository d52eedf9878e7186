"""Flow records in, windows out, tick by tick. Training and detection both come through here."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import PrefixSet
from surgewatch.core.hashing import Key
from surgewatch.core.jit import Records
from surgewatch.detection.counting import HASHES, hash_records, observe
from surgewatch.detection.features import features_of
from surgewatch.detection.state import State, new_state
from surgewatch.detection.windows import find_due, settle


@dataclass(frozen=True)
class Windows:
    """Those due at one tick. Before taking the next, mark the suspect ones: the rest is history."""

    now_ns: int
    features: NDArray[np.float32]
    suspect: NDArray[np.bool_]
    log_odds: NDArray[np.float32]
    """Zeros, for a judge to fill."""
    indexes: NDArray[np.int32]
    """Their rows in the arrays of `state`."""
    state: State


class Aggregator:
    def __init__(
        self, key: Key, protected: PrefixSet | None = None, targets: int = tuning.MAX_TARGETS
    ):
        self.state = new_state(key, targets)
        self._protected = protected or PrefixSet([])
        self._due, self._suspicion = np.empty(targets, np.int32), np.empty(targets)
        self.clock = self.state.clock[0]

    def hashes_of(self, flows: Records) -> Records:
        hashes = np.empty(len(flows), HASHES)
        hash_records(flows, self.state.key, self._protected.ranges, hashes)
        return hashes

    def add(self, flows: Records, hashes: Records | None = None) -> Iterator[Windows]:
        hashes, done = self.hashes_of(flows) if hashes is None else hashes, 0
        while (done := observe(self.state, flows, hashes, done)) < len(flows):
            yield from self.advance(int(flows["arrival_ns"][done]))

    def advance(self, now_ns: int) -> Iterator[Windows]:
        clock = self.clock
        if clock["late_run"] >= tuning.STEP_BACK_RECORDS:
            yield from self.finish()
            for table in (self.state.connections, self.state.fingerprints, self.state.targets):
                table.view(np.uint8).fill(0)
            clock["tick_end_ns"] = clock["open_windows"] = clock["late_run"] = 0
        if not clock["tick_end_ns"]:
            clock["started_ns"] = clock["now_ns"] = now_ns
            clock["tick_end_ns"] = now_ns + tuning.TICK_NS
        while (tick_end := int(clock["tick_end_ns"])) <= now_ns:
            yield from self._tick(tick_end, is_last=False)
            quiet_ticks = 0 if clock["open_windows"] else (now_ns - tick_end) // tuning.TICK_NS
            clock["now_ns"] = tick_end + quiet_ticks * tuning.TICK_NS
            clock["tick_end_ns"] = clock["now_ns"] + tuning.TICK_NS

    def finish(self) -> Iterator[Windows]:
        """Judge what is left, as of the last record."""
        yield from self._tick(int(self.clock["now_ns"]), is_last=True)

    def _tick(self, now: int, is_last: bool) -> Iterator[Windows]:
        count = find_due(self.state, now, is_last, self._due, self._suspicion)
        due = self._due[:count]
        if count > tuning.WINDOWS_PER_TICK:
            due = due[np.argsort(-self._suspicion[:count], kind="stable")]
        # There is no later tick for the last windows to wait for.
        for start in range(0, count if is_last else min(count, 1), tuning.WINDOWS_PER_TICK):
            indexes = due[start : start + tuning.WINDOWS_PER_TICK]
            features, suspect = features_of(self.state, indexes, now), np.zeros(len(indexes), bool)
            log_odds = np.zeros(features.shape[:2], np.float32)
            yield Windows(now, features, suspect, log_odds, indexes, self.state)
            settle(self.state, indexes, suspect, log_odds, now)
