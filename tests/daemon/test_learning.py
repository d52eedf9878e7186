"""Long baselines and thresholds, through the settings, `detect --state` and `watch`."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

import surgewatch
from tests import packet_builders
from tests.export_builders import RECORD, data, message, template
from tests.live import amplification, eventually
from tests.packet_builders import SERVER, ip, pcap, udp

DAY = 86_400
START = (int(time.time()) // DAY - 50) * DAY + 8 * 3600


def archive(path, day):
    """An IPFIX file in which a stream of 2 Gbit/s begins after a calm minute."""

    def flow(end, packets, port):
        times = {152: (8, 1000 * (end - 10)), 153: (8, 1000 * end)}
        counters = {2: (8, packets), 1: (8, 1344 * packets), 4: (1, 17), 11: (2, port)}
        return RECORD | counters | times

    first = START + day * DAY
    flows = [flow(first, 200, 514), *(flow(first + end, 1_900_000, 5004) for end in (70, 80, 90))]
    path.write_bytes(message(template(flows[0]), data(*flows), time=first + 90))
    return path


def test_a_false_mark_on_the_past_keeps_the_same_traffic_silent(command, tmp_path, watching):
    state = tmp_path / "state"

    def detected(day, *options):
        status, output, _ = command("detect", archive(tmp_path / "a", day), "--json", *options)
        assert status == 0
        return [json.loads(line) for line in output.splitlines()]

    (first,) = detected(0, "--state", state)
    assert first["target"] == SERVER
    assert len(detected(1, "--state", state)) == 1
    assert len(surgewatch.incidents(state)) == 2
    surgewatch.incidents(state, first["id"], mark=False)
    assert detected(2, "--state", state) == []
    assert len(detected(2)) == 1

    watched = watching(state=state)
    status, _, error = command("detect", tmp_path / "a", "--state", state)
    assert (status, "keeps its state here" in error) == (2, True)
    watched.stop()
    with closing(sqlite3.connect(state / "surgewatch.sqlite")) as database, database:
        database.execute("DELETE FROM marks")
    assert detected(3, "--state", state) == [], "the long baseline has passed through watch"


def test_nothing_is_learned_from_an_older_input(tmp_path):
    list(surgewatch.detect(archive(tmp_path / "a", 40), state=tmp_path / "state"))
    list(detection := surgewatch.detect(archive(tmp_path / "a", 0), state=tmp_path / "state"))
    assert any("give the oldest files first" in each for each in detection.survey.remarks)


def test_an_input_from_the_future_is_not_learned_and_blocks_no_other(tmp_path):
    def remarks_on(day):
        list(detection := surgewatch.detect(archive(tmp_path / "a", day), state=tmp_path / "state"))
        return " ".join(detection.survey.remarks)

    assert "Nothing was learned, since the input's time lies in the future" in remarks_on(400)
    assert "Nothing was learned" not in remarks_on(0)


def test_one_packet_from_the_future_does_not_stop_the_learning(save, tmp_path):
    first = START - packet_builders.START
    frames = [(first + number / 100 + 4e8 * (number == 500), ip(udp())) for number in range(1000)]
    list(detection := surgewatch.detect(save(pcap(frames)), state=tmp_path / "state"))
    assert "Nothing was learned" not in " ".join(detection.survey.remarks)


def test_damaged_long_baselines_are_learned_anew(tmp_path, caplog):
    state = tmp_path / "state"
    list(surgewatch.detect(archive(tmp_path / "a", 0), state=state))
    with closing(sqlite3.connect(state / "surgewatch.sqlite")) as database, database:
        database.execute("UPDATE long_baselines SET npz = substr(npz, 1, 40)")
    assert len(list(surgewatch.detect(archive(tmp_path / "a", 1), state=state))) == 1
    assert "learned anew" in caplog.text


def test_a_limit_on_the_whole_link_fires_live_and_gets_no_rule(watching):
    watched = watching('[[limits]]\nper = "total"\npps = 1000', protect=["203.0.113.0/24"])
    with amplification(watched.port):
        found = eventually(
            lambda: [e.incident for e in watched.events if e.incident.trigger == "limit"]
        )
    assert (found[0].target, found[0].rules) == ("0.0.0.0/0", [])
    assert found[0].vectors[0].name == "udp_amplification"


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ("[[limits]]", "needs pps or bps"),
        ("[[limits]]\npps = 100\nper = 'prefix'", "'host' or 'total'"),
        ("protect = '10.0.0.0/8'\n[[limits]]\nprefix = '192.0.2.1'\npps = 100", "could never fire"),
        ("[surge]\nfactor = 1", "surge.factor"),
    ],
)
def test_thresholds_that_cannot_work_are_refused(tmp_path, settings, problem):
    (tmp_path / "s.toml").write_text(settings)
    with pytest.raises(surgewatch.InputError, match=problem):
        surgewatch.check(tmp_path / "s.toml")
