"""Render the Jinja2 templates in ``reports/``."""

from functools import cache
from typing import Any

lazy import jinja2

from affybench.render.escaping import escape_latex, escape_markdown
from affybench.runtime.paths import get_catalogue_directory


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(get_catalogue_directory("reports")),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"latex": escape_latex, "markdown": escape_markdown}
    return environment


def render_template(template: str, **values: Any) -> str:
    """Render ``template`` with ``values``, which are escaped if its name ends in ``.html.j2``."""
    return _get_environment().get_template(template).render(values)
