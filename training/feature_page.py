"""Print docs/features.md: python -m training.feature_page"""

from surgewatch.detection.feature_table import FEATURE_NAMES, OF_SAMPLE, OF_WINDOW

_HEAD = f"""# Features of the traffic model

The model reads a [window](glossary.md) as 32 positions, a summary and 31 samples, with these
{len(FEATURE_NAMES)} features at each. A position without a sample is all zeros. An
incident's `reasons` name the groups. Model files ask for their features by name, so the names
never change.

| Scale | Meaning |
|---|---|
| flag | 1 if it holds, or else 0. |
| share | From 0 to 1. |
| log(x) | ln(1 + x) / 4, which is about 0 to 4 for amounts up to ten million. |
| jump | log(rate) less log(baseline). It counts in full once the baseline holds ten seconds. |
"""


def page() -> str:
    lines = [_HEAD]
    for title, groups in (("Of each sample", OF_SAMPLE), ("Of the whole window", OF_WINDOW)):
        lines.append(f"## {title}\n")
        for about, features in groups.items():
            lines += [f"### {about.capitalize()}\n", "| Name | Meaning | Scale |", "|---|---|---|"]
            lines += [f"| `{name}` | {meaning} | {scale} |" for name, meaning, scale in features]
            lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
