"""The workers of one detector, as if they were one."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from surgewatch.core import tuning
from surgewatch.core.addresses import Prefix
from surgewatch.core.baseline import Baselines
from surgewatch.core.clients import Clients
from surgewatch.core.jit import joined
from surgewatch.detection.worker import Round, Worker


def partitions_of(workers: int) -> list[list[int]]:
    shares = np.array_split(np.arange(tuning.PARTITIONS), min(workers, tuning.PARTITIONS))
    return [share.tolist() for share in shares]


class Team:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers = workers
        self._threads = ThreadPoolExecutor(len(workers))

    def rounds(self, steps: Sequence[Iterator[Round]]) -> Iterator[Round]:
        """`steps` has each worker's. All workers stand still while the caller has a round."""
        while True:
            others = [self._threads.submit(_next_round, each) for each in steps[1:]]
            if (whole := _next_round(steps[0])) is None:
                for other in others:
                    other.result()
                return
            for part in filter(None, (other.result() for other in others)):
                whole.counters += part.counters
                for tick, verdicts in part.verdicts.items():
                    whole.verdicts.setdefault(tick, []).extend(verdicts)
            yield whole

    def each[Answer](self, ask: Callable[[Worker], Answer]) -> list[Answer]:
        return [ask(worker) for worker in self.workers]

    def baselines(self, prefix: Prefix | None) -> Baselines:
        return joined(self.each(lambda worker: worker.baselines(prefix)))

    def clients(self, target: Prefix) -> Clients:
        return joined(self.each(lambda worker: worker.clients(target)))

    def totals(self) -> Counter[str]:
        totals = sum(self.each(lambda worker: worker.totals()), Counter[str]())
        scanners = set().union(*self.each(lambda worker: worker.scanners()))
        totals["scanners"] = min(len(scanners), tuning.MAX_SCANNERS)
        return totals


def _next_round(steps: Iterator[Round]) -> Round | None:
    return next(steps, None)
