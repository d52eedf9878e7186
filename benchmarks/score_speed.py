"""`surgewatch score` on 2M rows, beside pandas and eager PyTorch, as whole processes."""

import itertools
import sys
from pathlib import Path

from benchmarks.common import DATA, SURGEWATCH, WORK, cached, heading, median_run, row, run

ROWS = 2_000_000


def tiled_table(count: int = ROWS) -> Path:
    path = WORK / f"table-{count}.csv"
    if not path.exists():
        tables = sorted((DATA / "tables/cic-ddos2019/01-12").glob("*.head.csv"))
        lines = [table.read_bytes().splitlines() for table in tables]
        rows = itertools.cycle(line + b"\n" for table in lines for line in table[1:])
        with path.open("wb") as file:
            file.writelines(itertools.chain([lines[0][0] + b"\n"], itertools.islice(rows, count)))
    return path


if __name__ == "__main__":
    table, scores = tiled_table(), WORK / "scores.csv"
    ours = median_run(SURGEWATCH, "score", cached(table), "-o", scores)
    plain = run(sys.executable, Path(__file__).with_name("plain_pipeline.py"), table, scores)
    heading("2M rows of CSV", "Time", "Rows/s", "Peak memory")
    for name, result in (("surgewatch score", ours), ("pandas and eager PyTorch", plain)):
        rate = f"{ROWS / result.seconds:,.0f}"
        row(name, f"{result.seconds:.1f} s", rate, f"{result.peak_mib:,.0f} MiB")
    print(f"\nRatio: {plain.seconds / ours.seconds:.1f}x")
