"""`rules` and `exabgp`."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import surgewatch
from surgewatch.cli.options import Json, StateFolder, Switch
from surgewatch.cli.terminal import print_table
from surgewatch.core.rule import share_text

rules = App(
    name="rules", help="List, approve or withdraw the filter rules of watch, or ban by hand."
)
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
            _state_of(each),
            each["target"],
            f"{each['coverage']:.0%}",
            share_text(each["collateral"]),
            "" if each["dropped_packets"] is None else f"{each['dropped_packets']:,}",
            each["text"],
        )
        for each in entries
    ]
    print_table(
        ("ID", "Incident", "State", "Target", "Stops", "Collateral", "Dropped", "Rule"),
        rows,
        "No rules.",
    )


def _state_of(entry: dict[str, Any]) -> str:
    detail = entry["problem"] or entry["waiting"]
    return f"{entry['state']}: {detail}" if detail else f"{entry['state']} until {entry['until']}"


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
def ban(
    target: str,
    /,
    *,
    state: StateFolder,
    seconds: float = 600,
    source: str | None = None,
    protocol: Literal["tcp", "udp", "icmp"] | None = None,
    port: int | None = None,
    source_port: int | None = None,
) -> None:
    """Drop traffic to a protected address or prefix.

    Without --source or --protocol, it is a black hole.

    Args:
        target: The protected address or prefix.
        seconds: When it expires; 600 if not given.
        source: Only from this address or prefix.
        protocol: Only this protocol.
        port: Only to this port.
        source_port: Only from this port.
    """
    done = surgewatch.Rules(state).ban(
        target,
        seconds=seconds,
        source=source,
        protocol=protocol,
        port=port,
        source_port=source_port,
    )
    print(*done, sep="\n")


@rules.command
def unban(target: str, /, *, state: StateFolder) -> None:
    """Lift every rule for an address or prefix."""
    print(*surgewatch.Rules(state).unban(target), sep="\n")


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
