"""All that the detector remembers, as arrays of fixed size."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.evidence import PROFILE_ENTRY
from surgewatch.core.hashing import Key, mix
from surgewatch.core.jit import Records, helper, record
from surgewatch.detection.attack_samples import ENTRY
from surgewatch.detection.conntrack import CONNECTION
from surgewatch.detection.targets import CANDIDATE, SAMPLE, SAMPLES, TARGET, new_counters

CLOCK = record(
    started_ns=np.int64,
    now_ns=np.int64,
    tick_end_ns=np.int64,
    late_run=np.int64,  # records in a row that were stamped long before `now_ns`
    draws=np.uint64,
    open_windows=np.int64,
    attack_samples=np.int64,
    # Fading counts that tell a link seen both ways from one seen one way.
    flows_begun=np.float64,
    flows_answered=np.float64,
    protected_records=np.int64,
    targets_displaced=np.int64,
    windows_judged=np.int64,
    windows_routine=np.int64,
    windows_over_budget=np.int64,
    windows_too_thin=np.int64,
)


class State(NamedTuple):
    clock: Records
    key: Key
    connections: Records
    pairs: NDArray[np.uint64]
    candidates: Records
    fingerprints: NDArray[np.uint64]
    """Of the targets. This and the next four have one row for each target."""
    targets: Records
    counters: Records
    samples: Records
    service_profile: Records
    attack_samples: Records
    open_targets: NDArray[np.int32]
    scratch: Records
    """A blank target, to copy from."""
    spare_connection: Records
    no_verdicts: NDArray[np.float32]


def new_state(key: Key, targets: int) -> State:
    """`targets` is a power of two."""
    return State(
        np.zeros(1, CLOCK),
        key,
        np.zeros(32 * targets, CONNECTION),
        np.zeros(32 * targets, np.uint64),
        np.zeros(4 * targets, CANDIDATE),
        np.zeros(targets, np.uint64),
        np.zeros(targets, TARGET),
        new_counters(targets),
        np.zeros((targets, SAMPLES), SAMPLE),
        np.zeros((targets, tuning.PROFILE_SIZE), PROFILE_ENTRY),
        np.zeros(8 * targets, ENTRY),
        np.zeros(targets, np.int32),
        np.zeros(1, TARGET),
        np.zeros(1, CONNECTION),
        np.zeros(SAMPLES, np.float32),
    )


@helper
def next_draw(state: State) -> float:
    """Uniform in [0, 1), and decided by the key."""
    clock = state.clock[0]
    clock.draws += np.uint64(0x9E3779B97F4A7C15)
    return float(np.int64(mix(mix(clock.draws ^ state.key[0])) >> np.uint64(11)) / (1 << 53))
