"""One HTML file that needs nothing else: styles and charts are inlined."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from surgewatch.core.files import whole_file
from surgewatch.core.rule import share_text
from surgewatch.core.wording import duration, scaled
from surgewatch.report.incident_text import facts_of, subject_of, vector_name

_HERE = Path(__file__).parent


def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(
    static=_static,
    facts_of=facts_of,
    subject_of=subject_of,
    vector_name=vector_name,
    duration=duration,
    scaled=scaled,
    share_text=share_text,
)


def render(template: str, **content: object) -> str:
    return _ENVIRONMENT.get_template(template).render(**content)


def write_page(template: str, path: Path, **content: object) -> None:
    page = render(template, **content)
    with whole_file(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
