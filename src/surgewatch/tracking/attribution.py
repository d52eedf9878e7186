"""From the flows that the model marked to named, counted attack traffic.

The counters of each kind of traffic are exact. The samples only say what share of a kind is
attack, and what to call it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix, is_ipv4, prefix_of
from surgewatch.core.evidence import ATTACK_SAMPLE
from surgewatch.core.incident import VectorName
from surgewatch.core.jit import Record, Records
from surgewatch.detection import attack_samples, classes
from surgewatch.detection.aggregator import Windows
from surgewatch.detection.features import COLUMN, has_sample
from surgewatch.detection.state import State
from surgewatch.detection.targets import IPV4_HOST_BITS, IPV6_HOST_BITS
from surgewatch.tracking.carpets import clipped

VECTOR_NAMES = list(VectorName)
# The sample by flow stands in only for a kind that the sample by packet missed.
_SLOT_WEIGHTS = np.array([1.0] * tuning.BY_PACKET + [tuning.BY_FLOW_WEIGHT] * tuning.BY_FLOW)
_FRESH = slice(1, 1 + tuning.BY_PACKET + tuning.BY_FLOW)
_MOST_SPECIMENS = 2048
_OLD_QUESTION = np.log1p(20 * tuning.OLD_QUERY_SECONDS) / 4
_SURGE = np.log(tuning.SURGE_FACTOR) / 4
# What reflection brings with it: refusals from reflectors, and the tails of large answers.
_COMPANIONS = [classes.TCP_RESET, classes.ICMP_ERROR, classes.FRAGMENT]


@dataclass(frozen=True)
class WindowVerdict:
    """The attack traffic of one window."""

    target: Prefix
    level: int
    now_ns: int
    log_odds: float
    start_ns: int
    end_ns: int
    ip_bytes: float
    new_sources: float
    estimated: bool
    is_merged: bool
    flows: Records
    """The marked samples, and for each the packets that it stands for and its vector."""
    packets: NDArray[np.float64]
    vectors: NDArray[np.intp]
    attack_samples: Records
    new_connections: float
    held_connections: int
    ended_connections: int
    features: NDArray[np.float32]
    counters: Records
    has_history: bool
    span: float


def target_of(target: Record, protected: list[Prefix]) -> Prefix:
    host_bits = IPV4_HOST_BITS if is_ipv4(target["high"], target["low"]) else IPV6_HOST_BITS
    network = prefix_of(target["high"], target["low"], host_bits[target["level"]])
    return clipped(network, protected) if target["level"] else network


def verdicts_of(windows: Windows, protected: list[Prefix]) -> list[WindowVerdict]:
    chosen, log_odds = np.flatnonzero(windows.suspect), windows.log_odds
    indexes, features = windows.indexes[chosen], windows.features[chosen]
    targets, counters = windows.state.targets[indexes], windows.state.counters[indexes]
    samples = windows.state.samples[indexes, : tuning.BY_PACKET + tuning.BY_FLOW]
    is_present = has_sample(features)
    is_marked = _marks(features, np.where(is_present, log_odds[chosen], -np.inf))
    is_marked &= ~_is_served(features, windows.state.samples["flow"]["destination_port"][indexes])

    # [windows, samples, kinds]: the share of each kind's traffic that each marked sample stands for
    of_kind = samples["traffic_class"][..., None] == np.arange(len(classes.CLASS_NAMES))
    is_marked[:, _FRESH] &= _is_confirmed(of_kind, is_marked[:, _FRESH], log_odds[chosen, _FRESH])
    weights = of_kind * (_SLOT_WEIGHTS * is_present[:, _FRESH])[..., None]
    sampled = weights.sum(axis=1, keepdims=True)
    shares = weights / np.maximum(sampled, 1e-9) * is_marked[:, _FRESH, None]
    vectors = _vectors(samples["traffic_class"], features[:, _FRESH])
    is_reflection = _add_companions(
        shares, sampled[:, 0], samples["traffic_class"], counters["packets"]
    )
    packets = np.einsum("wsk,wk->ws", shares, counters["packets"])
    attack_share = shares.sum(axis=1)
    held, ended = _connections(features, is_marked)
    is_mostly_attack = attack_share >= 0.5
    is_mostly_attack[:, _COMPANIONS] |= is_reflection[:, None]

    verdicts = []
    for at, (target, row) in enumerate(zip(targets, counters, strict=True)):
        marked = packets[at] > 0
        by_kind = attack_share[at] * row["packets"]
        attacking = by_kind >= by_kind.max() * tuning.MAIN_CLASS_SHARE
        if not marked.any() or (target["level"] and not _is_spread(samples["flow"][at, marked])):
            continue
        summary, end_ns = features[at, 0], int(row["last_ns"][attacking].max())
        verdicts.append(
            WindowVerdict(
                target=target_of(target, protected),
                level=int(target["level"]),
                now_ns=windows.now_ns,
                log_odds=float(log_odds[chosen[at], 0]),
                start_ns=max(
                    int(row["first_ns"][attacking].min()), end_ns - tuning.LONGEST_VERDICT_NS
                ),
                end_ns=end_ns,
                ip_bytes=float(attack_share[at] @ row["ip_bytes"]),
                new_sources=float(attack_share[at] @ row["new_peers"]),
                estimated=bool(summary[COLUMN["merged"]] or summary[COLUMN["sampling"]] > 0.01),
                is_merged=bool(summary[COLUMN["merged"]]),
                flows=samples["flow"][at, marked],
                packets=packets[at, marked],
                vectors=vectors[at, marked],
                attack_samples=_attack_samples(
                    windows.state,
                    target,
                    samples[at, marked],
                    packets[at, marked],
                    is_mostly_attack[at],
                ),
                new_connections=float(
                    attack_share[at, classes.TCP_SYN] * row["new_flows"][classes.TCP_SYN]
                ),
                held_connections=int(held[at]),
                ended_connections=int(ended[at]),
                features=features[at].copy(),
                counters=row.copy(),
                has_history=bool(target["history_seconds"] >= 2),
                span=float(np.exp(4 * summary[COLUMN["span"]])),
            )
        )
    return verdicts


def _marks(features: NDArray[np.float32], log_odds: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Beside a blatant vector the model is unsure of the other flows, ordinary or not.

    Those that it is unsure of count if they went unanswered, and their kind of traffic has surged.
    """
    doubt = np.clip(log_odds.max(axis=1, keepdims=True) / 2 - 2, 0, tuning.WIDEST_DOUBT_LOG_ODDS)
    is_likely = features[..., COLUMN["kind_jump"]] > _SURGE
    is_likely &= features[..., COLUMN["payload_out"]] == 0
    return np.asarray(log_odds > np.where(is_likely, -doubt, doubt))


def _is_served(features: NDArray[np.float32], ports: NDArray[np.uint16]) -> NDArray[np.bool_]:
    """UDP questions to a slow server, which has not answered a window's last ones yet.

    Older questions to the same port tell, or else any answer from it.
    """

    def has(name: str, over: float = 0) -> NDArray[np.bool_]:
        return np.asarray(features[..., COLUMN[name]] > over)

    is_question = has("udp") & ~has("target_began") & ~has("merged")
    ports = np.pad(ports, ((0, 0), (1, 0)))
    alike = (ports[:, :, None] == ports[:, None]) & is_question[:, None]
    is_old, is_answered = has("age", _OLD_QUESTION), has("payload_out")
    old, old_answered, answered = (
        (alike & among[:, None]).sum(axis=2)
        for among in (is_old, is_old & is_answered, is_answered)
    )
    is_served = np.where(
        old >= tuning.CONFIRMING_MARKS,
        old_answered >= tuning.SERVED_SHARE * old,
        answered > old - old_answered,
    )
    return np.asarray(is_served & is_question & ~has("kind_jump", _SURGE))


def _attack_samples(
    state: State,
    target: Record,
    marked: Records,
    packets: NDArray[np.float64],
    is_mostly_attack: NDArray[np.bool_],
) -> Records:
    """The marked samples, and many more of the kinds that are mostly attack."""
    found = np.empty(len(marked) + _MOST_SPECIMENS, ATTACK_SAMPLE)
    last, newest = target["window"]["last_specimen"], state.clock["attack_samples"][0]
    count = attack_samples.collect(
        state.attack_samples, newest, last, is_mostly_attack, found[len(marked) :]
    )
    found = found[: len(marked) + count]
    is_found = (
        np.bincount(found["traffic_class"][len(marked) :], minlength=len(classes.CLASS_NAMES)) > 0
    )
    attack_samples.describe_marked(marked, packets * ~is_found[marked["traffic_class"]], found)
    return attack_samples.thinned(found, tuning.ATTACK_SAMPLES_PER_WINDOW)


def _is_confirmed(
    of_kind: NDArray[np.bool_], is_marked: NDArray[np.bool_], log_odds: NDArray[np.float32]
) -> NDArray[np.bool_]:
    """One doubtful mark must not make attack of a whole kind that has few samples."""
    marks = (of_kind & is_marked[..., None]).sum(axis=1, keepdims=True)
    return np.asarray(
        ((of_kind * marks).sum(axis=2) >= tuning.CONFIRMING_MARKS)
        | (log_odds > tuning.SURE_LOG_ODDS)
    )


def _is_spread(flows: Records) -> bool:
    """The first packets to a single victim reach its prefix too."""
    counts = np.unique(flows["destination_low"], return_counts=True)[1]
    return bool(len(counts) >= tuning.SPREAD_HOSTS and counts.max() <= len(flows) / 2)


def _vectors(traffic_class: NDArray[np.uint8], features: NDArray[np.float32]) -> NDArray[np.intp]:
    def has(name: str) -> NDArray[np.bool_]:
        return features[..., COLUMN[name]] > 0

    tcp, name = has("tcp"), VectorName
    # Connections whose handshake came before the capture.
    drips = has("push") & has("to_web") & (features[..., COLUMN["same_source"]] > 0.5)
    drips &= features[..., COLUMN["kind_pps"]] < np.log1p(tuning.FASTEST_DRIP_PPS) / 4
    is_held = (has("ack_out") | drips) & ~has("rst_out") & has("ack_in")
    rules = {
        name.FRAGMENT_FLOOD: traffic_class == classes.FRAGMENT,
        name.ICMP_FLOOD: has("icmp"),
        name.UDP_AMPLIFICATION: has("udp") & has("from_reflector"),
        name.UDP_FLOOD: has("udp"),
        name.SYNACK_FLOOD: traffic_class == classes.TCP_SYNACK,
        name.CONNECTION_FLOOD: tcp & (has("syn_in") & has("ack_in") | is_held),
        name.SYN_FLOOD: tcp & has("syn_in"),
        name.RST_FLOOD: tcp & has("rst"),
        name.ACK_FLOOD: tcp & has("ack"),
    }
    codes = [VECTOR_NAMES.index(each) for each in rules]
    return np.select(list(rules.values()), codes, VECTOR_NAMES.index(name.OTHER))


def _add_companions(
    shares: NDArray[np.float64],
    sampled: NDArray[np.float64],
    traffic_class: NDArray[np.uint8],
    packets: NDArray[np.float64],
) -> NDArray[np.bool_]:
    """Give a reflection's companions to its samples, where they were too few to be sampled.

    Returns which windows are mostly reflection.
    """
    is_reflected = (traffic_class == classes.TCP_SYNACK) | (traffic_class == classes.UDP_REFLECTED)
    reflected = np.einsum("wsk,wk->ws", shares, packets) * is_reflected
    reflected /= np.maximum(packets.sum(axis=1, keepdims=True), 1e-9)
    dominant = reflected * (reflected.sum(axis=1, keepdims=True) > 0.5)
    dominant /= np.maximum(dominant.sum(axis=1, keepdims=True), 1e-9)
    for companion in _COMPANIONS:
        shares[:, :, companion] += dominant * (sampled[:, companion, None] == 0)
    return np.asarray(dominant.any(axis=1))


def _connections(
    features: NDArray[np.float32], is_marked: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """How many marked connections are held open, and how many ended soon after they began."""
    closing = [COLUMN[name] for name in ("fin_in", "rst_in", "fin_out", "rst_out")]
    is_ended = features[..., closing].any(axis=2)
    age, idle = (np.expm1(4 * features[..., COLUMN[name]]) / 20 for name in ("age", "idle"))
    has_lasted = age - idle * is_ended > tuning.HELD_CONNECTION_SECONDS
    is_held = has_lasted | (~is_ended & (features[..., COLUMN["syn_in"]] == 0))
    is_connection = is_marked & (features[..., COLUMN["ack_in"]] > 0)
    return (is_connection & is_held).sum(axis=1), (is_connection & is_ended & ~is_held).sum(axis=1)
