"""Self-contained HTML pages: the report, array quality, the LAD analysis and the sweep."""

from typing import Any

from affybench.model.diagnostics import format_count
from affybench.model.interface import format_call, format_option
from affybench.render import formatting
from affybench.render.charts.svg_backend import render_chart, render_line_sample
from affybench.render.tables.formats import format_row_cells
from affybench.render.templates import render_template

_TEMPLATE_FUNCTIONS = (
    format_call,
    format_count,
    format_option,
    format_row_cells,
    formatting.ensure_full_stop,
    formatting.format_dataset_size,
    formatting.format_score,
    formatting.group_names_by_text,
    formatting.join_names,
    render_chart,
    render_line_sample,
)


def render_page(template: str, **values: Any) -> str:
    """Render ``template`` with ``values``, and with the functions that all pages can call."""
    functions = {function.__name__: function for function in _TEMPLATE_FUNCTIONS}
    return render_template(template, **functions, **values)
