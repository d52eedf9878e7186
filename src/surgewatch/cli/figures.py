"""Tables of figures, on standard output."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from surgewatch.cli.terminal import printable
from surgewatch.report.figures import FigureTable


def show_tables(tables: list[FigureTable]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    for figures in tables:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for at, heading in enumerate(figures.headings):
            justify = "left" if at < figures.text_columns else "right"
            table.add_column(heading, justify=justify, overflow="fold")  # type: ignore[arg-type]
        for row in figures.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        with console.capture() as drawn:  # Rich has its own way with a closed pipe
            console.print(Text(figures.title, "bold"), table)
        print(drawn.get(), end="")
