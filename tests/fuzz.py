"""Coverage-guided fuzzing, with atheris: python -m tests.fuzz READER SECONDS

The readers are packets, exports, archives and models.

Kernels run as plain Python, so that their branches count. Afterwards, all inputs that reached new
code go through the compiled kernels, with bounds checks on.
"""

import contextlib
import json
import logging
import os
import subprocess
import sys
import warnings
from functools import cache

from benchmarks.common import DATA, WORK

_BETWEEN = b"\xfe<>\xfe"


def packets(content):
    from surgewatch.inputs.pcap.capture import Captures
    from surgewatch.inputs.pcap.datagrams import datagrams_in

    (path := WORK / f"fuzzed-{os.getpid()}").write_bytes(content)
    captures = Captures(path)
    found = list(captures.batches())
    assert sum(map(len, found)) == captures.notes.packets <= len(content) / 16
    assert all((each["time_ns"] >= 0).all() for each in found)
    assert all((each["payload_bytes"] <= each["ip_bytes"]).all() for each in found)
    places = [each.places for each in datagrams_in(Captures(path), path)]
    assert sum((each["end"] - each["start"]).sum() for each in places) <= len(content)


def exports(content):
    from surgewatch.inputs.netflow.conversion import observations_from
    from surgewatch.inputs.netflow.frames import records_frame
    from surgewatch.inputs.once import CountOnce
    from tests.export_builders import batch_of, new_collector

    collector, once = new_collector(), CountOnce(most_flows=64)
    for datagram in content.split(_BETWEEN):
        decoded = collector.decode(batch_of(datagram))
        assert (once.flows(observations_from(decoded, once.number_of))["packets"] >= 1).all()
        if len(decoded.records):
            records_frame(decoded).to_dicts()


def archives(content):
    from surgewatch.inputs.archives.reader import ArchiveInput
    from surgewatch.inputs.base import ReadOptions
    from surgewatch.inputs.summary import InputSummary

    (path := WORK / f"fuzzed-{os.getpid()}").write_bytes(content)
    for flows in ArchiveInput([path], ReadOptions(), InputSummary(1, None)).batches():
        assert (flows["packets"] >= 1).all()
        assert (flows["seconds"] >= 0).all()


def _head(path):
    from surgewatch.inputs.sources import first_bytes

    return first_bytes(path, 3000)


@cache
def _bundled(kind):
    import onnx

    from surgewatch.core.model_file import BUNDLED

    model = onnx.load(BUNDLED / f"{kind}.onnx")
    description = model.metadata_props[0].value
    del model.metadata_props[:]
    return model.SerializeToString(), description


def models(content):
    """The checksum is made to fit, or nothing behind it would be reached."""
    import numpy as np

    from surgewatch.core.model_file import seal
    from surgewatch.detection.classifier import TrafficModel
    from surgewatch.detection.features import POSITIONS
    from surgewatch.research.table_model import TableModel

    kind = "table" if b"encoding" in content else "traffic"
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        content = seal(_bundled(kind)[0], kind, dict(json.loads(content)))
    (path := WORK / f"fuzzed-{os.getpid()}").write_bytes(content)
    if kind == "table":
        model = TableModel.load(path)
        chances = model.probabilities(np.ones((70, len(model.encoding.columns)), np.float32))
        assert chances.shape == (70,)
    else:
        model = TrafficModel(path)
        chances = model.log_odds(np.tile(model.ordinary, (1, POSITIONS, 1)))
    assert np.isfinite(chances).all()


def _seeds(reader):
    from tests import archive_builders
    from tests.export_builders import datagrams_of, made_up_sessions, sessions
    from tests.packet_builders import WRAPPINGS, interface, ip, packet_block, pcap, section, tcp

    if reader is models:
        return [_bundled(kind)[1].encode() for kind in ("table", "traffic")]
    if reader is archives:
        paths = [*DATA.glob("field/formats/**/*"), *DATA.glob("field/networks/*.zst")]
        paths += DATA.glob("field/faults/*json*")
        paths += [*DATA.glob("field/attacks/*.log.*"), *DATA.glob("field/attacks/*.nfcapd")]
        real = [_head(path) for path in paths if path.is_file() and ".pcap" not in path.name]
        rows, made = archive_builders.reflection(3), vars(archive_builders)
        kinds = "nfcapd", "nfdump_json", "nfdump_csv", "zeek_log", "zeek_json", "ipfix_file"
        own = [made[kind](rows) for kind in kinds] + [archive_builders.nfcapd(rows, layout=1)]
        return real + [each if isinstance(each, bytes) else each.encode() for each in own]
    if reader is exports:
        real = [
            [each for path in paths for each in datagrams_of(path)][:4]
            for paths in sessions(DATA).values()
        ]
        return [_BETWEEN.join(datagrams) for datagrams in made_up_sessions() + real]
    paths = (path for path in DATA.glob("formats/**/*cap*") if "exports" not in path.parts)
    made_up = [pcap([(0, wrap(ip(tcp())))], link) for link, wrap in WRAPPINGS.values()]
    made_up.append(section() + interface() + packet_block(ip(tcp())))
    return made_up + [path.read_bytes()[:1000] for path in paths if path.is_file()]


def check(reader, content):
    from surgewatch import InputError

    with contextlib.suppress(InputError):
        reader(content)


def _fuzz(reader, corpus, seconds):
    import atheris
    import numpy as np

    with atheris.instrument_imports(include=["surgewatch"]):
        from surgewatch.core import jit

        class Fields(np.record):
            def __getattribute__(self, name):  # as in Numba, a field may be called 'size'
                is_field = name in np.void.__getattribute__(self, "dtype").names
                return (
                    np.void.__getitem__(self, name)
                    if is_field
                    else np.void.__getattribute__(self, name)
                )

        packed, jit.prefetch = jit.record, lambda *_: None
        jit.record = lambda **fields: np.dtype((Fields, packed(**fields)))
        for number, seed in enumerate(_seeds(reader)):
            (corpus / f"seed-{number}").write_bytes(seed)
            check(reader, seed)
    limits = f"-max_total_time={seconds}", "-timeout=20", "-max_len=8192", "-print_final_stats=1"
    call = ["fuzz", str(corpus), f"-artifact_prefix={corpus}/", *limits]
    atheris.Setup(call, lambda content: check(reader, content))
    atheris.Fuzz()


if __name__ == "__main__":
    logging.disable()
    reader = {each.__name__: each for each in (packets, exports, archives, models)}[sys.argv[1]]
    (corpus := WORK / f"corpus-{reader.__name__}").mkdir(exist_ok=True)
    if os.environ.get("NUMBA_DISABLE_JIT"):
        warnings.simplefilter("ignore", RuntimeWarning)  # compiled integers wrap in silence
        _fuzz(reader, corpus, sys.argv[2])
    plain = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", *sys.argv[1:]],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
    )
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    for path in (paths := sorted(corpus.iterdir())):
        check(reader, path.read_bytes())
    print(f"{len(paths):,} inputs passed the compiled code.")
    sys.exit(plain.returncode)
