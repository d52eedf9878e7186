"""One HTML file that needs nothing else: styles and charts are inlined."""

from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from surgewatch.core.files import whole_file
from surgewatch.core.rule import share_text
from surgewatch.core.wording import counted, duration, scaled, some_of
from surgewatch.report.incident_text import facts_of, subject_of, vector_name

_HERE = Path(__file__).parent
STATIC = _HERE / "static"


def _static(name: str) -> Markup:
    return Markup((STATIC / name).read_text(encoding="utf-8"))


def _utc(time: datetime | float) -> str:
    moment = time if isinstance(time, datetime) else datetime.fromtimestamp(time, UTC)
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def environment(*more_templates: Path) -> Environment:
    made = Environment(
        loader=FileSystemLoader([*more_templates, _HERE / "templates"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.globals.update(
        static=_static,
        facts_of=facts_of,
        subject_of=subject_of,
        vector_name=vector_name,
        counted=counted,
        duration=duration,
        scaled=scaled,
        share_text=share_text,
        some_of=some_of,
    )
    made.filters.update(utc=_utc, grouped="{:,.0f}".format)
    return made


_ENVIRONMENT = environment()


def render(template: str, **content: object) -> str:
    return _ENVIRONMENT.get_template(template).render(**content)


def write_page(template: str, path: Path, **content: object) -> None:
    page = render(template, **content)
    with whole_file(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
