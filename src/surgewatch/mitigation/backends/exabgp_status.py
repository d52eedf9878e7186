"""What ExaBGP has answered, as the announcer passes it back in a file beside the routes."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

_STALE_SECONDS = 5


def _path_of(routes_file: Path) -> Path:
    return routes_file.with_name(f"{routes_file.name}.status")


@dataclass(frozen=True)
class ExabgpStatus:
    time: float
    established: list[str]
    """The neighbours."""
    accepted: list[str]
    refused: list[str]
    """These two by NLRI."""

    @staticmethod
    def make_room(routes_file: Path) -> None:
        """ExaBGP's user then needs only our group, and no right to change the folder."""
        with suppress(OSError):
            _path_of(routes_file).touch(exist_ok=False)
            _path_of(routes_file).chmod(0o664)

    def write(self, routes_file: Path) -> None:
        _path_of(routes_file).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, routes_file: Path, now: float) -> ExabgpStatus | None:
        """None if there is no recent one."""
        for _ in range(20):
            try:
                status = cls(**json.loads(_path_of(routes_file).read_bytes()))
                return status if abs(now - status.time) < _STALE_SECONDS else None
            except ValueError:  # it is being written
                time.sleep(0.002)
            except OSError, TypeError:
                break
        return None
