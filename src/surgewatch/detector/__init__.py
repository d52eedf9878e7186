"""The stages, joined: batches of flow records and the time go in, events come out.

`detector` runs a `team` of workers, `events` makes events of their verdicts, and `totals` watches
the limits on whole prefixes.
"""

from surgewatch.detector.detector import Detector

__all__ = ["Detector"]
