"""One HTML file that needs nothing else: styles and charts are inlined."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from surgewatch.files import whole_file

_HERE = Path(__file__).parent


def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


def write_page(template: str, path: Path, **content: object) -> None:
    environment = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(static=_static, **content)
    with whole_file(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
