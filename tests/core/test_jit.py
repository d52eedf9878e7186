import os
import subprocess
import sys

_SCRIPT = """
import sys
import numpy as np
from surgewatch.core.flow import flows_of
from surgewatch.core.packet import PACKET
assert flows_of(np.zeros(3, PACKET), 7)["sampling_rate"].tolist() == [7] * 3
print("numba.np.arraymath" in sys.modules)
"""


def test_of_processes_that_start_at_once_one_compiles_and_the_others_load_no_compiler(tmp_path):
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "stdout": subprocess.PIPE}
    started = [subprocess.Popen([sys.executable, "-c", _SCRIPT], **options) for _ in range(3)]
    answers = sorted(each.communicate()[0].strip() for each in started)
    assert answers == [b"False", b"False", b"True"]
