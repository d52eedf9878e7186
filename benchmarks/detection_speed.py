"""`detect` and `flows` beside nfpcapd, as whole processes."""

from benchmarks.captures import capture, piped
from benchmarks.common import SURGEWATCH, cached, heading, median_run, row, run
from benchmarks.flows_speed import nfpcapd, ours


def beside_nfpcapd() -> None:
    heading("Capture", "Job", "Time", "Peak memory", "As fast as nfpcapd")
    for kind, millions in (("mixed", 10), ("flood", 5)):
        path = capture(kind, millions * 10**6)
        peer = nfpcapd(cached(path))
        runs = {
            "nfpcapd": peer,
            "detect": median_run(SURGEWATCH, "detect", cached(path)),
            "detect --workers 1": median_run(SURGEWATCH, "detect", cached(path), "--workers", 1),
            "flows": ours(cached(path)),
        }
        for job, done in runs.items():
            figures = f"{done.seconds:.1f} s", f"{done.peak_mib:.0f} MiB"
            row(f"{kind}, {millions}M", job, *figures, f"{peer.seconds / done.seconds:.1f}x")


def report() -> None:
    beside_nfpcapd()
    heading("Through a pipe", "Peak memory")
    for name, kind, packets in (
        ("20M sources", "flood", 20_000_000),
        ("5M destinations", "spray", 5_000_000),
    ):
        with piped(kind, packets) as pipe:
            row(name, f"{run(SURGEWATCH, 'detect', '-', stdin=pipe).peak_mib:.0f} MiB")


if __name__ == "__main__":
    beside_nfpcapd()
