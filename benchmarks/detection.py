"""Every figure of `detect`: python -m benchmarks.detection [folds|simulated|speed]...

The folds take about 90 minutes to train, and are kept until their folder is cleared.
"""

import sys

from benchmarks import detection_folds, detection_simulated, detection_speed
from benchmarks.common import WORK

if __name__ == "__main__":
    parts = sys.argv[1:] or ["folds", "simulated", "speed"]
    if "folds" in parts:
        if len(list(WORK.glob("fold-*.trees"))) < len(detection_folds.FOLDS):
            detection_folds.train_folds()
        detection_folds.report()
    if "simulated" in parts:
        detection_simulated.report()
    if "speed" in parts:
        detection_speed.report()
