"""The result of `adapt`."""

from dataclasses import asdict, dataclass
from typing import Any

from surgewatch.errors import InputError

_MOST_LOST_RECALL = 0.02


@dataclass(frozen=True)
class Check:
    """Cases that the new model was not trained on, and how many of them each model got wrong."""

    name: str
    cases: int
    wrong_before: int
    wrong_after: int
    guards_recall: bool = False


@dataclass(frozen=True)
class Adaptation:
    kind: str
    checks: list[Check]
    remarks: list[str]

    def refuse_if_forgetful(self) -> None:
        for check in self.checks:
            lost = check.wrong_after - check.wrong_before
            if check.guards_recall and lost > max(_MOST_LOST_RECALL * check.cases, 2):
                raise InputError(
                    f"no model was written: of {check.cases:,} {check.name}, it would miss "
                    f"{check.wrong_after:,} instead of {check.wrong_before:,}. Does the traffic "
                    "given as benign hold an attack?"
                )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
