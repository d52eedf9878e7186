"""How many cores a job may use."""

import os

from surgewatch.core.errors import InputError

CORES = os.process_cpu_count() or 1
MOST_WORKERS = 1024


def checked_workers(workers: int | None) -> int:
    """By default, one for each core that this process may run on."""
    if workers is not None and not (isinstance(workers, int) and 1 <= workers <= MOST_WORKERS):
        raise InputError(f"workers must lie between 1 and {MOST_WORKERS:,}, not {workers}")
    return workers or CORES
