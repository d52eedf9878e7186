"""Both recipes on the 01-12 slices, with the paper's split, over three seeds.

python -m benchmarks.recipes [RECIPE...]
"""

import json
import statistics
import sys

from benchmarks.common import DATA, SURGEWATCH, WORK, heading, row, run


def errors(results: list[dict], kind: str, wrong: str) -> str:
    recall = statistics.median(result[kind]["recall"] for result in results)
    counts = ", ".join(str(result[wrong]) for result in results)
    return f"{recall:.5f} ({counts} wrong of {results[0][kind]['rows']:,})"


def accuracy_row(name: str, results: list[dict], time: str = "") -> None:
    row(name, errors(results, "benign", "fp"), errors(results, "attack", "fn"), time)


if __name__ == "__main__":
    heading("Median of seeds 0, 1, 2", "Benign recall", "Attack recall", "Whole process")
    for recipe in sys.argv[1:] or ["default", "paper"]:
        command = [SURGEWATCH, "train", DATA / "tables/cic-ddos2019/01-12", "--json"]
        command += ["-o", WORK / f"{recipe}.onnx", "--recipe", recipe]
        runs = [run(*command, "--seed", seed) for seed in range(3)]
        results = [json.loads(each.output) for each in runs]
        each_time = ", ".join(f"{each.seconds:.0f}" for each in runs)
        median = statistics.median(each.seconds for each in runs)
        accuracy_row(f"{recipe} recipe", results, f"{median:.1f} s ({each_time})")
        accuracy_row("- on unseen rows", [result["unseen"] for result in results])
        if recipe == "paper":
            accuracy_row("Naive Bayes", [result["naive_bayes"] for result in results])
