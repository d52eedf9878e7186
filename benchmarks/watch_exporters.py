"""Whether real exporters and a real interface lead to the same incidents as the packets do."""

import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import surgewatch
from benchmarks.common import WORK, heading, row
from tests.export_builders import batch_of, capture_of, new_collector
from tests.live import Process
from tests.namespaces import namespace
from tests.real_exporters import FORMATS, export, pmacct, recorded
from training.corpus import Capture, public_captures

_SETTLING_SECONDS, _BENIGN_SECONDS = 6, 60
_IDENTITY = ["source_low", "destination_low", "ip_bytes"]


def _plain(capture: Capture) -> Path:
    """libpcap reads no pcapng whose interfaces differ."""
    path = WORK / "plain" / f"{capture.network}-{capture.path.stem}.pcap"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        subprocess.run(["editcap", "-F", "pcap", capture.path, path], check=True)
    return path


def _verdicts(incidents) -> set[tuple[str, str]]:
    return {(each["target"], each["vectors"][0]["name"]) for each in incidents}


def _ended(watch: Process) -> set[tuple[str, str]]:
    """Only what was announced while the service ran counts, and not what its stop concluded."""
    time.sleep(_SETTLING_SECONDS)
    announced = {event["id"] for event in watch.events}
    watch.end()
    return _verdicts(e for e in watch.events if e["event"] == "end" and e["id"] in announced)


def _on_packets(capture: Capture) -> set[tuple[str, str]]:
    return _verdicts(each.as_dict() for each in surgewatch.detect(capture.path))


def _replayed(sender, capture: Capture, *options: str) -> None:
    sender.run("tcpreplay", "--intf1=out0", "--timer=nano", *options, _plain(capture))


def _live(capture: Capture, kind: str) -> set[tuple[str, str]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if kind in FORMATS[:3]:
            watch = stack.enter_context(Process("--listen", "127.0.0.1:0"))
            export(kind, _plain(capture), watch.port, folder)
            return _ended(watch)
        sender, aggregator = stack.enter_context(namespace()), stack.enter_context(namespace())
        sender.join(aggregator, "out0", "in0")
        feed = ("--listen", "127.0.0.1:0") if kind == "sFlow" else ("--interface", "in0")
        watch = stack.enter_context(Process(*feed, prefix=aggregator.prefix))
        if kind == "sFlow":
            call = [*aggregator.prefix, *pmacct(watch.port, folder, "pcap_interface: in0")]
            agent = stack.enter_context(subprocess.Popen(call, stderr=subprocess.DEVNULL))
            stack.callback(agent.send_signal, 2)
            time.sleep(3)
        # One capture has pauses of an hour before its attack.
        _replayed(sender, capture, "--maxsleep=300")
        return _ended(watch)


def _retimed(datagrams: list, capture: Capture) -> list:
    """sFlow has no times, so each datagram is given that of its last packet in the capture."""
    packets, times = capture.flows[_IDENTITY].tolist(), capture.flows["end_ns"]
    collector, at, timed = new_collector(), 0, []
    for _, datagram in datagrams:
        for sample in collector.decode(batch_of(datagram)).records[_IDENTITY].tolist():
            ahead = packets[at : at + 200]
            at += ahead.index(sample) + 1 if sample in ahead else 0
        timed.append(((times[max(at - 1, 0)] - times.min()) / 1e9, datagram))
    return timed


def _false_incidents(capture: Capture, kind: str) -> list[str] | None:
    """The exporter's datagrams are recorded, since the benign captures last for days in all."""
    path = WORK / "exported" / f"{kind}-{_plain(capture).name}"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            datagrams = recorded(lambda port: export(kind, _plain(capture), port, Path(folder)))
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(capture_of(_retimed(datagrams, capture) if kind == "sFlow" else datagrams))
    try:
        incidents = list(surgewatch.detect(path, exports=True))
    except surgewatch.InputError:  # nothing was exported, as by NetFlow v5 of IPv6
        return None
    return [f"{each.vectors[0].name} on {each.target} in {path.name}" for each in incidents]


def _same_as_on_packets(kind: str, attacks: list[Capture]) -> str:
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda capture: _live(capture, kind), attacks))
    differing = {
        capture.path.name: verdicts
        for capture, verdicts in zip(attacks, found, strict=True)
        if verdicts != _on_packets(capture) or not verdicts
    }
    return f"{len(attacks) - len(differing)} of {len(attacks)} {differing or ''}"


def _captures() -> tuple[list[Capture], list[Capture]]:
    captures = public_captures()
    return [c for c in captures if c.victim], [c for c in captures if not c.victim]


def exporters() -> None:
    attacks, benign = _captures()
    heading("Format", "Same victims and vectors", "Benign captures exported", "Incidents in those")
    for kind in FORMATS:
        with ThreadPoolExecutor(6) as pool:
            results = list(pool.map(_false_incidents, benign, [kind] * len(benign)))
        false = [text for texts in results for text in texts or ()]
        exported = len(results) - results.count(None)
        row(kind, _same_as_on_packets(kind, attacks), exported, f"{len(false)} {false or ''}")


def replay() -> None:
    attacks, benign = _captures()
    print("\nOver a veth pair, the same victims and vectors:", _same_as_on_packets("veth", attacks))
    benign = [each for each in benign if _plain(each).read_bytes()[20] == 1]
    with namespace() as sender, namespace() as aggregator:
        sender.join(aggregator, "out0", "in0")
        with Process("--interface", "in0", prefix=aggregator.prefix) as watch:
            call = *sender.prefix, "timeout", str(_BENIGN_SECONDS), "tcpreplay", "--intf1=out0"
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            players = [
                subprocess.Popen([*call, "--timer=nano", _plain(each)], **quiet) for each in benign
            ]
            for player in players:
                player.wait()
            false = _ended(watch)
        sent = aggregator.run("cat", "/proc/self/net/dev").split("in0:")[1].split()[1]
    print(f"The first minute of {len(benign)} Ethernet captures at once, {sent} packets: {false}")
