"""The error that users can fix themselves."""

from importlib.util import find_spec


class InputError(ValueError):
    """Bad usage or input. The message names the file, the place and the cause."""


def require_extra(job: str, *modules: str, extra: str = "train") -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise InputError(
            f"{job} needs {missing[0]}: install surgewatch with its extra, as in "
            f"pip install '.[{extra}]' from a checkout"
        )


class NotFoundError(InputError):
    """What was named does not exist."""
