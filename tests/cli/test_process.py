"""How the command behaves as a process."""

import signal
import subprocess
import sys
import time

import pytest

from tests.builders import flow_table
from tests.packet_builders import ip, pcap, udp

SURGEWATCH = [sys.executable, "-m", "surgewatch"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("job", "output"), [("flows", "f.csv"), ("score", "s.parquet")])
def test_a_signal_ends_a_wait_on_a_silent_pipe_and_leaves_no_file(tmp_path, ending, job, output):
    content = pcap([(0, ip(udp()))]) if job == "flows" else flow_table(200).write_csv().encode()
    call = [*SURGEWATCH, job, "-", "-o", tmp_path / output]

    def hear_signals():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(call, stdin=subprocess.PIPE, preexec_fn=hear_signals) as process:
        process.stdin.write(content)
        process.stdin.flush()
        while not list(tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.3)
        process.send_signal(ending)
        assert process.wait(60) == 130
    assert not list(tmp_path.iterdir())


def test_standard_input_is_not_replaced_by_the_output(tmp_path):
    flow_table(3).write_csv(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open() as table:
        call = [*SURGEWATCH, "score", "-", "-o", tmp_path / "t.csv"]
        done = subprocess.run(call, stdin=table, capture_output=True, text=True)
    assert done.returncode == 2
    assert "would replace an input" in done.stderr
