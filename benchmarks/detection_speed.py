"""`surgewatch detect` beside nfpcapd, as whole processes."""

from benchmarks.captures import capture, piped
from benchmarks.common import SURGEWATCH, cached, heading, median_run, row, run
from benchmarks.flows_speed import nfpcapd


def report() -> None:
    heading("Capture", "surgewatch detect", "Peak memory", "Incidents", "nfpcapd", "Ratio")
    for kind, millions in (("mixed", 20), ("flood", 5)):
        path = capture(kind, millions * 10**6)
        ours, peer = median_run(SURGEWATCH, "detect", cached(path), "--json"), nfpcapd(cached(path))
        figures = f"{ours.seconds:.2f} s", f"{ours.peak_mib:.0f} MiB", len(ours.output.splitlines())
        row(
            f"{kind}, {millions}M packets",
            *figures,
            f"{peer.seconds:.1f} s",
            f"{peer.seconds / ours.seconds:.1f}x",
        )
    heading("Through a pipe", "Peak memory")
    for name, kind, packets in (
        ("20M sources", "flood", 20_000_000),
        ("5M destinations", "spray", 5_000_000),
    ):
        with piped(kind, packets) as pipe:
            row(name, f"{run(SURGEWATCH, 'detect', '-', stdin=pipe).peak_mib:.0f} MiB")
