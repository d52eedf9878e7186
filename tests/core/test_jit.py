import os
import subprocess
import sys

import pytest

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


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_written_anew(tmp_path, suffix):
    def has_compiled():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return b"True" in subprocess.check_output([sys.executable, "-c", _SCRIPT], env=environment)

    assert has_compiled()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(path, path.stat().st_size // 2)
    assert [has_compiled(), has_compiled()] == [True, False]


def test_a_full_cache_disk_does_not_stop_a_run(isolated, tmp_path):
    script = 'mount -t tmpfs -o size=4k none "$0" && NUMBA_CACHE_DIR="$0" "$1" -c "$2"'
    call = [*isolated("--mount"), "sh", "-c", script, tmp_path, sys.executable, _SCRIPT]
    assert subprocess.check_output(call) == b"True\n"


def test_kernels_run_as_plain_python_with_numba_turned_off():
    script = "from surgewatch.core.flow import _convert; print(type(_convert).__name__)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"function\n"
