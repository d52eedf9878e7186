"""Long baselines as bytes. Their rates are known by the names of the traffic classes."""

import io
import zipfile
import zlib

import numpy as np

from surgewatch.core.baseline import LONG_BASELINE, LongBaselines
from surgewatch.core.traffic_class import TrafficClass

_RATES = [f"{each.name.lower()} {unit}" for each in TrafficClass for unit in ("packets", "bytes")]
DAMAGE = (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error)


def packed(baselines: LongBaselines) -> bytes:
    np.savez(npz := io.BytesIO(), baselines=baselines, rates=_RATES)
    return zlib.compress(npz.getbuffer(), level=1)


def unpacked(content: bytes) -> LongBaselines:
    with np.load(io.BytesIO(zlib.decompress(content)), allow_pickle=False) as npz:
        kept, rates = npz["baselines"], npz["rates"].tolist()
    baselines = np.zeros(len(kept), LONG_BASELINE)
    known = [name for name in _RATES if name in rates]
    ours, theirs = ([names.index(name) for name in known] for names in (_RATES, rates))
    for name in set(kept.dtype.names) & set(LONG_BASELINE.names or ()):
        if kept[name].ndim > 1:
            baselines[name][..., ours] = kept[name][..., theirs]
        else:
            baselines[name] = kept[name]
    return baselines
