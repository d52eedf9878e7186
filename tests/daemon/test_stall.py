import signal
import time

import pytest

from tests.export_builders import sflow
from tests.live import amplification, eventually, send

pytestmark = pytest.mark.slow


def test_a_stall_that_overflows_the_buffer_makes_no_peak_and_no_silence(process, tmp_path):
    (settings := tmp_path / "watch.toml").write_text("silent_seconds = 2")
    watch = process("--listen", "127.0.0.1:0", "--config", settings)
    with amplification(watch.port):  # 25,000 packets/s at most
        watch.event("start")
        watch.popen.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        send(watch.port, *[sflow().ljust(60_000, b"\0")] * 3000)
        time.sleep(1)
        watch.popen.send_signal(signal.SIGCONT)
        eventually(lambda: watch.said(r"was held up, and lost [\d,]+ datagrams"))
        assert watch.end() == 0
    # So large a backlog may be sampled, which adds some noise.
    assert watch.event("end")["peak_pps"] < 1.5 * 25_000
    assert not watch.said("has sent nothing")
