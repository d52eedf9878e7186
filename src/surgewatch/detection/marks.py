"""Which samples of suspect windows count as attack, given the model's score of each."""

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.packet import ACK, TCP
from surgewatch.core.verdict import Samples
from surgewatch.detection.aggregator import Windows
from surgewatch.detection.targets import OWN_SLOTS, SLOTS

Marks = NDArray[np.bool_]
"""[windows, slots]"""


def cleared_as_downloads(windows: Windows, log_odds: NDArray[np.float32]) -> Marks:
    """Fast TCP transfers, after a first column for a window that has nothing else.

    From one side they look just like an ACK flood in a few flows, so the model can only guess.
    """
    samples, flows = windows.samples, windows.samples["flow"]
    pps = samples["packets_in"] * flows["sampling_rate"] / np.maximum(samples["age_seconds"], 1)
    own_pps = flows["packets"] * flows["sampling_rate"] / np.maximum(flows["seconds"], 1)
    pps = np.maximum(pps, own_pps)
    is_download = samples["is_present"] & samples["is_transfer"] & (flows["protocol"] == TCP)
    is_download &= (pps >= tuning.DOWNLOAD_PPS) & (samples["packets_in"] >= tuning.DOWNLOAD_SAMPLES)
    if is_download.any():
        class_pps = np.take_along_axis(windows.class_pps, samples["traffic_class"], axis=1)
        is_bulk = flows["payload_bytes"] > tuning.BULK_PAYLOAD_BYTES * flows["packets"]
        is_acknowledged = samples["flags_out"] & ACK != 0
        is_acknowledged &= samples["packets_out"] >= tuning.SILENT_SHARE * samples["packets_in"]
        is_one_of_few = pps >= class_pps / tuning.MAX_DOWNLOADS
        is_download &= is_one_of_few | is_bulk & (is_acknowledged | _is_from_main_peer(samples))
    has_more = (samples["is_present"] & ~is_download & (log_odds[:, 1:] > 0)).any(axis=1)
    return np.column_stack([is_download.any(axis=1) & ~has_more, is_download])


def _is_from_main_peer(samples: Samples) -> Marks:
    """Its source sends a third of the packets, as one does that transfers in parallel streams."""
    sources = samples["flow"]["source_high"] ^ samples["flow"]["source_low"]
    by_packet = np.s_[:, None, : tuning.BY_PACKET]
    is_same = (sources[..., None] == sources[by_packet]) & samples["is_present"][by_packet]
    return np.asarray(3 * is_same.sum(axis=2) >= tuning.BY_PACKET)


def with_continuity(windows: Windows, log_odds: NDArray[np.float32]) -> NDArray[np.float32]:
    """The scores, raised where a suspect's unanswered surge goes on.

    An attack's flows grow old, and the model then doubts them, which would lose their packets.
    So would one host's small part of a carpet, which was first seen in its subnet.
    """
    targets = windows.headers["target"]
    was_suspect = targets["is_suspect"] | targets["is_in_suspect_subnet"]
    if not was_suspect.any():
        return log_odds
    samples = windows.samples
    pps = windows.class_pps
    is_main = pps >= tuning.MAIN_CLASS_SHARE * pps.max(axis=1, keepdims=True)
    is_surge = pps > tuning.SURGE_FACTOR * windows.counters["baseline_pps"]
    goes_on = np.take_along_axis(is_main & is_surge, samples["traffic_class"], axis=1)
    goes_on &= samples["is_present"] & (samples["payload_out"] == 0) & was_suspect[:, None]
    by_packet = np.s_[:, : tuning.BY_PACKET]
    is_mostly = 2 * goes_on[by_packet].sum(axis=1) > samples["is_present"][by_packet].sum(axis=1)
    # A sample's score is less sure than its window's, and counts only if that is suspect.
    raised = np.column_stack([is_mostly, 2 * (goes_on & is_mostly[:, None])])
    return np.asarray(log_odds + tuning.CONTINUITY_LOG_ODDS * raised, np.float32)


def surge_marks(windows: Windows) -> Marks:
    has_fired = windows.headers["target"]["surge_excess"] >= 1
    return np.asarray(windows.samples["is_surge"] & has_fired[:, None])


def all_marks(windows: Windows) -> Marks:
    """On every sample of the windows' own traffic."""
    return np.asarray(windows.samples["is_present"] & (np.arange(SLOTS) < OWN_SLOTS))


def marks_of(windows: Windows, log_odds: NDArray[np.float32]) -> Marks:
    """`log_odds` has a score for each slot."""
    return np.asarray(windows.samples["is_present"] & (log_odds > 0))
