"""The model file: an ONNX graph, then a JSON description, then a checksum of both.

Protocol buffers merge when they are concatenated, so both additions are ordinary ONNX metadata and
any ONNX tool opens the file. The checksum is tested before a single byte is parsed.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.errors import InputError
from surgewatch.core.workers import CORES

# ONNX Runtime reports to Microsoft unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()  # the program that called us may have loaded it already

FORMAT_VERSION = 1
INPUT = "windows"
OUTPUT = "attack_probability"
MAX_BYTES = 256 << 20
WORKERS = min(CORES, 8)
"""How many batches, or trainings, run side by side."""
BUNDLED = Path(__file__).parents[1] / "bundled"

_DESCRIPTION_KEY = b"surgewatch"
_CHECKSUM_KEY = b"surgewatch.sha256"
_METADATA_FIELD = 14  # ModelProto.metadata_props in onnx.proto


def _field(number: int, payload: bytes) -> bytes:
    size, prefix = len(payload), bytearray([number << 3 | 2])
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*prefix, size]) + payload


def _metadata(key: bytes, value: str) -> bytes:
    return _field(_METADATA_FIELD, _field(1, key) + _field(2, value.encode()))


def _checksum(content: bytes) -> bytes:
    return _metadata(_CHECKSUM_KEY, hashlib.sha256(content).hexdigest())


def seal(graph: bytes, kind: str, description: dict[str, Any]) -> bytes:
    described = {"format": FORMAT_VERSION, "kind": kind, **description}
    content = graph + _metadata(_DESCRIPTION_KEY, json.dumps(described, allow_nan=False))
    return content + _checksum(content)


@dataclass(frozen=True)
class ModelFile:
    name: str
    content: bytes
    description: dict[str, Any]
    session: onnxruntime.InferenceSession

    def __reduce__(self) -> tuple[Any, ...]:
        return open_model, (self.content, self.description["kind"], self.name)

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Around reading the description and a first run, so that no fault shows in mid-job."""
        try:
            with np.errstate(all="raise", under="ignore"):
                yield
        except InputError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise InputError(f"{self.name}: the model's description is faulty ({error})") from error

    def run(self, windows: NDArray[np.float32]) -> NDArray[np.float32]:
        probabilities: NDArray[np.float32] = self.session.run([OUTPUT], {INPUT: windows})[0]
        return probabilities


def read_model(path: Path, kind: str) -> ModelFile:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the model ({error.strerror})") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: not a surgewatch model (it is over {MAX_BYTES >> 20} MiB)")
    return open_model(content, kind, str(path))


def open_model(content: bytes, kind: str, name: str) -> ModelFile:
    sealed = content[: -len(_checksum(b""))]
    if not content.endswith(_checksum(sealed)):
        if _DESCRIPTION_KEY in content and INPUT.encode() in content:
            raise InputError(f"{name}: the model file is damaged (its checksum does not match)")
        raise InputError(f"{name}: not a surgewatch model, or a damaged one that was cut short")
    options = onnxruntime.SessionOptions()
    # Callers run batches side by side, which scales better than threads inside so small a graph.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        metadata = session.get_modelmeta().custom_metadata_map
        description = json.loads(metadata[_DESCRIPTION_KEY.decode()])
        version, found = int(description["format"]), description["kind"]
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise InputError(f"{name}: the model cannot be loaded ({error})") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{name}: model format {version} needs a newer surgewatch")
    if found != kind:
        raise InputError(
            f"{name}: this is a {found} model, and this job needs a {kind} model, "
            f"such as 'adapt --kind {kind}' makes"
        )
    return ModelFile(name, content, description, session)
