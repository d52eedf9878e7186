import signal
import time

from tests.export_builders import sflow
from tests.live import eventually, feeding, send


def test_a_stall_that_overflows_the_buffer_is_said_and_is_no_silence(process, tmp_path):
    (settings := tmp_path / "watch.toml").write_text("silent_seconds = 2")
    watch = process("--listen", "127.0.0.1:0", "--config", settings)
    with feeding(watch.port, lambda number: sflow(sequence=number)):
        watch.popen.send_signal(signal.SIGSTOP)
        send(watch.port, *[sflow().ljust(60_000, b"\0")] * 700)
        time.sleep(2.5)
        watch.popen.send_signal(signal.SIGCONT)
        eventually(lambda: watch.said(r"was held up, and lost [\d,]+ datagrams"))
        assert watch.end() == 0
    assert not watch.said("has sent nothing|Overloaded")
