"""Which column of a table is which: CICFlowMeter's in any spelling, and those that a user names."""

from collections.abc import Sequence
from dataclasses import dataclass

from surgewatch.core.columns import LABEL, MEASUREMENTS, NUMBERS, standard_name
from surgewatch.core.errors import InputError

_LEAST_MEASUREMENTS = 3
_RESERVED = ("file", "line", "*")
# CIC's tables have these, and they say nothing of a flow.
_KNOWN_EXTRAS = {"", "unnamed: 0", "simillarhttp", "inbound", "fwd header length.1"}


def _plain(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Naming:
    own: tuple[str, ...] = ()
    """Columns of numbers that have no standard name."""
    label: str | None = None
    """The column that holds the labels, if it is not the usual one."""

    @classmethod
    def of(cls, required: Sequence[str], label: str | None = None) -> Naming:
        own = tuple(name for name in required if not standard_name(name))
        for name in own:
            if label is not None and _plain(name) == _plain(label):
                raise InputError(f"'{name}' cannot be both the label and a feature")
            if name in _RESERVED or sum(_plain(each) == _plain(name) for each in own) > 1:
                raise InputError(f"the feature '{name}' needs another name, as that one is taken")
        return cls(own, label)

    def name_of(self, spelling: str) -> str | None:
        if self.label is not None and _plain(spelling) == _plain(self.label):
            return LABEL
        name = standard_name(spelling)
        if name == LABEL and self.label is not None:
            return None
        return name or next((each for each in self.own if _plain(each) == _plain(spelling)), None)

    def positions_of(self, spellings: Sequence[str]) -> dict[str, int]:
        """Of a repeated column, the first counts."""
        positions: dict[str, int] = {}
        for position, spelling in enumerate(spellings):
            if name := self.name_of(spelling):
                positions.setdefault(name, position)
        return positions

    def unknown_among(self, spellings: Sequence[str]) -> list[str]:
        return [
            each.strip()
            for each in spellings
            if not self.name_of(each) and _plain(each) not in _KNOWN_EXTRAS
        ]

    def is_number(self, name: str) -> bool:
        return name in NUMBERS or name in self.own

    def is_measured(self, name: str) -> bool:
        return name in MEASUREMENTS or name in self.own

    def is_header(self, spellings: Sequence[str]) -> bool:
        names = self.positions_of(spellings).keys()
        return len(names & MEASUREMENTS) >= _LEAST_MEASUREMENTS or bool(names & set(self.own))
