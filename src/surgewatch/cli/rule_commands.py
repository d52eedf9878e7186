"""`rules` and `exabgp`."""

from json import dumps
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import surgewatch
from surgewatch.cli.options import Json, StateFolder, Switch
from surgewatch.cli.terminal import print_table

rules = App(name="rules", help="List, approve or withdraw the filter rules of watch.")
Names = Annotated[str, Parameter(name="ID", help="Of a rule, or of an incident for all its rules.")]


@rules.default
def list_rules(*, state: StateFolder, json: Json = False) -> None:
    entries = surgewatch.Rules(state).entries()
    if json:
        print(*(f"{dumps(each)}\n" for each in entries), sep="", end="")
        return
    rows = [
        (
            each["id"],
            each["incident"],
            each["until"] or f"proposed: {each['waiting']}",
            each["target"],
            f"{each['coverage']:.0%}",
            f"{each['collateral']:.1%}",
            each["text"],
        )
        for each in entries
    ]
    print_table(
        ("ID", "Incident", "Until", "Target", "Stops", "Collateral", "Rule"), rows, "No rules."
    )


@rules.command
def approve(name: Names, /, *more: Names, state: StateFolder) -> None:
    """Put proposed rules in force."""
    print(
        *surgewatch.Rules(state).approve([name, *more]) or ["Nothing was left to approve."],
        sep="\n",
    )


@rules.command
def withdraw(
    *names: Names,
    state: StateFolder,
    everything: Annotated[Switch, Parameter(name="--all")] = False,
) -> None:
    """Take rules away.

    Args:
        everything: All rules, those of detect --rules too, even if watch is not running. None comes
            back by itself until resume.
    """
    if everything == bool(names):
        raise surgewatch.InputError("give either IDs or --all")
    print(*surgewatch.Rules(state).withdraw(names or None), sep="\n")


@rules.command
def resume(*, state: StateFolder) -> None:
    """Let automatic enforcement go on after a withdrawal."""
    print(*surgewatch.Rules(state).resume(), sep="\n")


@rules.command
def audit(*, state: StateFolder, limit: int = 100, json: Json = False) -> None:
    """Show the latest changes.

    Args:
        limit: So many at most; 100 if not given.
    """
    audit_entries = surgewatch.Rules(state).audit(limit)
    if json:
        print(*(f"{dumps(each)}\n" for each in audit_entries), sep="", end="")
    else:
        heading = "Time", "Action", "By", "Rule", "Incident", ""
        print_table(heading, [tuple(each.values()) for each in audit_entries], "No changes.")


def exabgp(routes: Path, /) -> None:
    """Be ExaBGP's API process: announce the routes of a file, and withdraw each when it expires.

    Args:
        routes: The routes_file of watch, or the output of detect --rules flowspec or rtbh.
    """
    from surgewatch.mitigation.backends.announcer import announce

    announce(routes)
