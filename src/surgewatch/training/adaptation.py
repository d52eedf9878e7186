"""The result of `adapt`."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from surgewatch.core.errors import InputError

Verdicts = NDArray[np.bool_]

_MOST_LOST_RECALL = 0.02
_LOST_BY_CHANCE = 2


@dataclass(frozen=True)
class Check:
    """Some cases, and how many of them the old and the new model got wrong."""

    name: str
    cases: int
    wrong_before: int
    wrong_after: int
    most_lost: int | None = None
    """If the new model gets more than this many more wrong, it is not written."""

    @classmethod
    def of_each_class(
        cls, name: str, truth: Verdicts, before: Verdicts, after: Verdicts
    ) -> list[Check]:
        def counts(among: Verdicts) -> tuple[int, int, int]:
            wrong = [int((said != truth)[among].sum()) for said in (before, after)]
            return int(among.sum()), wrong[0], wrong[1]

        most_lost = max(int(_MOST_LOST_RECALL * truth.sum()), _LOST_BY_CHANCE)
        return [
            cls(f"benign {name}", *counts(~truth)),
            cls(f"attack {name}", *counts(truth), most_lost),
        ]


@dataclass(frozen=True)
class Adaptation:
    kind: str
    checks: list[Check]
    remarks: list[str]

    def refuse_if_forgetful(self) -> None:
        for check in self.checks:
            if (
                check.most_lost is not None
                and check.wrong_after - check.wrong_before > check.most_lost
            ):
                raise InputError(
                    f"no model was written: it would miss {check.wrong_after:,} instead of "
                    f"{check.wrong_before:,} of {check.cases:,} ({check.name}). Is an attack given "
                    "as benign, or marked as false?"
                )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
