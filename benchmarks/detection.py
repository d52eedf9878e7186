"""Every figure of `detect`: python -m benchmarks.detection [folds|simulated|quiet|speed]...

The folds start from what `python -m training.traffic_model` leaves in the work folder, and are kept
until that is cleared.
"""

import sys

from benchmarks import detection_folds, detection_simulated, detection_speed
from benchmarks.common import WORK

if __name__ == "__main__":
    parts = sys.argv[1:] or ["folds", "simulated", "quiet", "speed"]
    if "folds" in parts:
        if len(list(WORK.glob("fold-*.trees"))) < len(detection_folds.FOLDS):
            detection_folds.train_folds()
        detection_folds.report()
    if "simulated" in parts:
        detection_simulated.report()
    if "quiet" in parts:
        detection_simulated.report_quiet()
    if "speed" in parts:
        detection_speed.report()
