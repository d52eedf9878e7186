"""Which labels mean benign, which mean denial of service, and which are neither."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surgewatch.core.errors import InputError
from surgewatch.core.wording import listed, some_of

log = logging.getLogger(__name__)

NO_LABEL = "(no label)"
MAX_LABELS = 1000
_UNLABELLED = {"", "nolabel", "needmanuallabel", "nan", "null", "na"}
_BENIGN = {"0", "false"}
_BENIGN_WORDS = {"benign", "normal", "legitimate"}
_ATTACK = {"attack", "malicious", "1", "true"}
# CIC-DDoS2019 names the attacks of its second day by their vector alone.
_VECTORS = {"syn", "udp", "udplag", "tftp", "portmap", "ldap", "mssql", "netbios", "ntp", "dns"}
_VECTORS |= {"snmp", "ssdp"}
_ATTACK_WORD = re.compile(
    r"(?:^|\s)(dr|d|webd)?dos(attacks?)?(?:$|\s)|drdos|ddos|flood|amplification|slowloris|slowhttp"
    r"|goldeneye|hulk|(?:^|\s)[lh]oic"
)
# The corrected CIC-IDS2017 marks flows that carried no attack as attempted.
_DENIALS = {"no", "non", "not", "anti", "attempted", "noddos", "nonddos", "notddos"}


class Kind(IntEnum):
    LEFT_OUT = -1
    BENIGN = 0
    ATTACK = 1


@dataclass(frozen=True)
class LabelCount:
    label: str
    kind: Kind
    rows: int


def _key(label: str) -> str:
    """Labels that differ only in case, spacing or punctuation are one label."""
    label = re.sub(r"^(\d+)[.,]0*$", r"\1", label.strip())
    key = re.sub(r"(?!^-\d)[\W_]", "", label.casefold())
    return "" if key in _UNLABELLED else key


class Labels:
    """Numbers the labels of a job as they appear, and counts their rows."""

    def __init__(self, benign: Sequence[str] = (), attack: Sequence[str] = ()) -> None:
        self._chosen = {_key(str(label)): Kind.BENIGN for label in listed(benign)}
        for label in listed(attack):
            if self._chosen.setdefault(_key(str(label)), Kind.ATTACK) != Kind.ATTACK:
                raise InputError(f"the label '{label}' is given as both benign and attack")
        self._codes: dict[str, int] = {}
        self._rows: Counter[int] = Counter()
        self.names: list[str] = []
        self._kinds: list[Kind] = []

    def encode(self, labels: pl.Series, table: str) -> NDArray[np.int32]:
        labels = labels.fill_null("")
        codes = {label: self._code(label, table) for label in labels.unique(maintain_order=True)}
        encoded = labels.replace_strict(codes, return_dtype=pl.Int32).to_numpy()
        self._rows.update(dict(enumerate(np.bincount(encoded).tolist())))
        return encoded

    def kinds(self, codes: NDArray[np.int32]) -> NDArray[np.int8]:
        return np.array(self._kinds, np.int8)[codes]

    def counts(self) -> list[LabelCount]:
        counts = [
            LabelCount(name, kind, self._rows[code])
            for code, (name, kind) in enumerate(zip(self.names, self._kinds, strict=True))
        ]
        return sorted(counts, key=lambda count: (count.kind < 0, count.kind, -count.rows))

    def log_mapping(self) -> None:
        headings = {
            Kind.BENIGN: "Labels read as benign (0)",
            Kind.ATTACK: "Labels read as attack (1)",
            Kind.LEFT_OUT: "Labels left out, as neither benign nor denial of service",
        }
        for kind, heading in headings.items():
            if counts := [f"{c.label} {c.rows:,}" for c in self.counts() if c.kind == kind]:
                level = logging.WARNING if kind == Kind.LEFT_OUT else logging.INFO
                log.log(level, "%s: %s.", heading, some_of(counts, 30))

    def check(self) -> None:
        """Refuse a job whose labels cannot be what its user meant."""
        found = some_of([f"'{name}'" for name in self.names], 8)
        if absent := [key for key in self._chosen if key not in self._codes]:
            raise InputError(f"no row has the label '{absent[0]}'; the labels are {found}")
        advice = "name the classes with --benign-label and --attack-label"
        numbered = [key for key in self._codes if key.lstrip("-").isdigit()]
        if set(numbered) - {"0", "1"} and not self._chosen:
            raise InputError(f"the labels are class numbers ({found}): {advice}")
        if set(self._kinds) == {Kind.LEFT_OUT}:
            raise InputError(f"no label means benign or denial of service ({found}): {advice}")

    def _code(self, label: str, table: str) -> int:
        key = _key(label)
        if key not in self._codes:
            if len(self._codes) == MAX_LABELS:
                raise InputError(f"{table}: column 'Label' has over {MAX_LABELS} different values")
            self._codes[key] = len(self.names)
            self.names.append(label.strip() if key else NO_LABEL)
            self._kinds.append(self._kind(label, key))
        return self._codes[key]

    def _kind(self, label: str, key: str) -> Kind:
        if key in self._chosen:
            return self._chosen[key]
        words = re.findall(r"[a-z]+", label.casefold())
        if _DENIALS.intersection(words):
            return Kind.LEFT_OUT
        is_benign = key in _BENIGN or bool(_BENIGN_WORDS.intersection(words))
        is_attack = key in _ATTACK or key.removesuffix("attack") in _VECTORS
        is_attack |= bool(_ATTACK_WORD.search(" ".join(words)))
        if is_benign == is_attack:
            return Kind.LEFT_OUT
        return Kind.BENIGN if is_benign else Kind.ATTACK
