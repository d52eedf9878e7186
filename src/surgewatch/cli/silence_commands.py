"""`silences`."""

from json import dumps
from typing import Annotated

from cyclopts import App, Parameter

import surgewatch
from surgewatch.cli.options import Json, StateFolder
from surgewatch.cli.terminal import print_table, printable

silences = App(name="silences", help="List, add or end silences, which keep known alarms quiet.")


@silences.default
def list_silences(*, state: StateFolder, json: Json = False) -> None:
    entries = surgewatch.Silences(state).entries()
    if json:
        print(*(f"{dumps(each)}\n" for each in entries), sep="", end="")
        return
    fields = "id", "target", "vector", "until", "by", "reason"
    rows = [[each[field] or "any" for field in fields] for each in entries]
    print_table(("ID", "Target", "Vector", "Until", "By", "Reason"), rows, "No silences.")


@silences.command
def add(
    target: str | None = None,
    /,
    *,
    state: StateFolder,
    reason: str,
    vector: str | None = None,
    seconds: float = 3600,
) -> None:
    """Send no alert, run no script and apply no automatic rule for some incidents.

    Args:
        target: Those within this address or prefix.
        reason: Why, for whoever reads it later.
        vector: Those that have this vector and no other.
        seconds: When it expires; 3600 if not given.
    """
    done = surgewatch.Silences(state).add(target, vector=vector, reason=reason, seconds=seconds)
    print(*map(printable, done), sep="\n")


@silences.command
def end(name: Annotated[str, Parameter(name="ID")], /, *, state: StateFolder) -> None:
    """End a silence before it expires."""
    print(*surgewatch.Silences(state).end(name), sep="\n")
