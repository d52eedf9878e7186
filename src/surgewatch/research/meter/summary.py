"""Count, total, extremes and spread of a series of whole numbers, without keeping the series."""

import numpy as np

from surgewatch.core.jit import Record, helper, record

SUMMARY = record(
    count=np.float64,
    total=np.float64,
    least=np.float64,
    most=np.float64,
    squares=np.float64,  # of the distances from the mean
)
Summary = Record


@helper
def add_value(summary: Summary, value: float) -> None:
    before = summary.count
    if before:
        # Youngs and Cramer's update: a plain sum of squares cancels badly for steady values.
        distance = before * value - summary.total
        summary.squares += distance * distance / (before * (before + 1))
        summary.least, summary.most = min(summary.least, value), max(summary.most, value)
    else:
        summary.least = summary.most = value
    summary.count = before + 1
    summary.total += value


@helper
def merge(summary: Summary, other: Summary) -> None:
    if not other.count:
        return
    distance = mean(summary) - mean(other)
    weight = summary.count * other.count / (summary.count + other.count)
    summary.squares += other.squares + distance * distance * weight
    summary.least = min(summary.least, other.least) if summary.count else other.least
    summary.most = max(summary.most, other.most)
    summary.count += other.count
    summary.total += other.total


@helper
def per(amount: float, divisor: float) -> float:
    return amount / divisor if divisor else 0.0


@helper
def mean(summary: Summary) -> float:
    return per(summary.total, summary.count)


@helper
def variance(summary: Summary) -> float:
    return float(summary.squares / (summary.count - 1)) if summary.count > 1 else 0.0


@helper
def describe(summary: Summary) -> tuple[float, float, float, float]:
    """Mean, sample standard deviation, maximum and minimum."""
    return mean(summary), np.sqrt(variance(summary)), summary.most, summary.least
