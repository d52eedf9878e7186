"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

InputArguments = Annotated[list[Path], Parameter(consume_multiple=True)]
Output = Annotated[Path, Parameter(alias="-o")]
Switch = Annotated[bool, Parameter(negative=())]
Json = Annotated[Switch, Parameter(help="Print the result as JSON.")]
Report = Annotated[Path | None, Parameter(help="Write a self-contained HTML report to this file.")]
Model = Annotated[Path | None, Parameter(help="A model file; the bundled model if not given.")]
TimeFormat = Annotated[
    str | None,
    Parameter(help="How to read a table's times that are unclear, such as '%d/%m/%Y %H:%M:%S'."),
]
Exports = Annotated[Switch, Parameter(help="The captures hold NetFlow, IPFIX or sFlow to decode.")]
StateFolder = Annotated[
    Path, Parameter(env_var="SURGEWATCH_STATE", help="The folder that 'watch --state' was given.")
]
Workers = Annotated[int | None, Parameter(help="How many cores to use; all if not given.")]
Ray = Annotated[
    str | None,
    Parameter(help="Do the work on the Ray cluster at HOST:PORT; 'local' starts one."),
]
BenignLabels = Annotated[Sequence[str], Parameter(help="A label to read as benign; repeatable.")]
AttackLabels = Annotated[Sequence[str], Parameter(help="A label to read as attack; repeatable.")]
Features = Annotated[
    Sequence[str], Parameter(help="A column to learn from, in place of the recipe's; repeatable.")
]
LabelColumn = Annotated[str | None, Parameter(help="The column with the labels, if not 'Label'.")]
Threshold = Annotated[
    float, Parameter(help="From this probability on, a flow is an attack; 0.5 if not given.")
]
