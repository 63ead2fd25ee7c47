"""The chart specification, and its rendering by both back ends."""

import base64
import io
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from affybench.render.charts.export import compose_figure, save_figure
from affybench.render.charts.layers import HorizontalBox, Line, Raster, Symbols
from affybench.render.charts.scales import CHARACTER_WIDTH, Axis, Scale
from affybench.render.charts.specification import Chart, Plot, Series
from affybench.render.charts.styles import ColourScale, assign_styles
from affybench.render.charts.svg_backend import render_chart
from tests.synthetic_results import SPECIAL_CHARACTER_NAMES

PLOT = Plot("test", "Title", "Caption", Axis("x"), Axis("y"))
TRANSFORMS = ["linear", "sqrt", "symlog"]


def create_series(x, y, *arguments, **options):
    return Series({"x": np.array(x, float), "y": np.array(y, float)}, *arguments, **options)


def parse_html(chart):
    return ElementTree.fromstring(f"<div>{render_chart(chart)}</div>")


def test_no_page_imports_matplotlib():
    pages = ("report", "quality", "lad", "sweep")
    imports = "".join(f"import affybench.render.pages.{page};" for page in pages)
    program = f"{imports} import sys; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_35_methods_get_distinct_line_styles():
    styles = assign_styles(map(str, range(35))).values()
    assert len({(style.colour, style.dashes) for style in styles}) == 35


@pytest.mark.parametrize("seed", range(30))
def test_tick_labels_never_overlap(seed):
    rng = np.random.default_rng(seed)
    span, length, transform = 10 ** rng.uniform(-4, 4), rng.uniform(12, 40), TRANSFORMS[seed % 3]
    low = span * {"linear": rng.uniform(-3, 3), "sqrt": 0, "symlog": -0.3}[transform]
    threshold = 10 ** np.floor(np.log10(span) - 1)
    scale = Scale(low, low + span, Axis(transform=transform, linear_threshold=threshold))
    ticks = scale.compute_ticks(length)
    centres = scale.normalise(list(ticks)) * length
    half_widths = np.array([CHARACTER_WIDTH * len(text) / 2 for text in ticks.values()])
    assert len(ticks) >= 2
    assert ((centres - half_widths)[1:] > (centres + half_widths)[:-1]).all()
    assert [float(text.replace("−", "-")) for text in ticks.values()] == pytest.approx(list(ticks))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_are_increasing_and_invertible(transform):
    scale = Scale(0, 1, Axis(transform=transform, linear_threshold=2))
    values = np.sort(np.random.default_rng(0).standard_cauchy(200))
    assert (np.diff(scale.transform(values)) > 0).all()
    np.testing.assert_allclose(scale.invert_transform(scale.transform(values)), values)


def test_limits_fit_the_visible_series_and_the_guides():
    plot = replace(PLOT, y=Axis(guides=(0,), padding=0))
    small, large = create_series([0, 1], [1, 2]), create_series([0, 1], [1, 50])
    control = create_series([0, 1], [1, 900], affects_limits=False)
    chart = Chart(plot, [small, large, control])
    assert chart.create_scale("y").ends == (0, 50)
    assert chart.create_scale("y", [small]).ends == (0, 2)


@pytest.mark.parametrize("layout", ["overlay", "panels", "rows"])
@pytest.mark.parametrize("text", [*SPECIAL_CHARACTER_NAMES, '"><b>&amp;'])
def test_text_is_escaped_everywhere_in_a_page(layout, text):
    axis = Axis(text, ticks={0: text}, keeps_all_ticks=True, format_value=lambda _: text)
    plot = Plot(text, text, text, axis, axis, (Symbols(text),), layout=layout)
    root = parse_html(Chart(plot, [create_series([0], [0], name=text, label=text)]))
    assert set(root.itertext()) == {text}
    assert {each.get("title") for each in root.iterfind(".//*[@title]")} <= {text}


def test_exported_text_ignores_the_users_rcparams(tmp_path):
    label = " ".join(SPECIAL_CHARACTER_NAMES)
    chart = Chart(replace(PLOT, x=Axis(label)), [create_series([0, 1], [0, 1])])
    with matplotlib.rc_context({"text.usetex": True}):
        save_figure(compose_figure([chart], width_mm=178), tmp_path / "figure.svg", dpi=72)
    root = ElementTree.parse(tmp_path / "figure.svg")
    assert label in [each.text for each in root.iterfind(".//{*}text")]


def test_a_line_keeps_only_its_vertices_and_its_gaps():
    x = np.arange(101.0)
    y = np.where(x == 80, np.nan, np.minimum(x, 30))
    plot = replace(PLOT, x=Axis(limits=(0, 100)), layers=(Line(),))
    root = parse_html(Chart(plot, [create_series(x, y, name="line")]))
    commands = re.findall(r"([ML])(\S+) ", root.find(".//g/path").get("d"))
    width = float(commands[-1][1])
    vertices = [(command, round(100 * float(position) / width)) for command, position in commands]
    assert vertices == [("M", 0), ("L", 30), ("L", 79), ("M", 81), ("L", 100)]


def test_the_y_label_is_clear_of_long_tick_labels():
    root = parse_html(Chart(PLOT, [create_series([0, 1], [-0.0002, 0.0002])]))
    tick_length = max(len(tick.text) for tick in root.find(".//g[@class='y-ticks']"))
    label_x = float(re.search(r"-\d+", root.find(".//text[@transform]").get("transform"))[0])
    assert label_x + 6 < -5 - tick_length * CHARACTER_WIDTH * 11


@pytest.mark.parametrize("is_reversed", [False, True])
def test_both_back_ends_orient_a_raster_by_its_axes(is_reversed):
    edges = np.array([0, 2])
    x, y = Axis(limits=(0, 2)), Axis(limits=(0, 2), is_reversed=is_reversed)
    scale = ColourScale(("#000000", "#ff0000"), 0, 3)
    plot = replace(PLOT, x=x, y=y, layers=(Raster(),), colour_scale=scale)
    chart = Chart(plot, [Series({"x": edges, "y": edges, "values": np.array([[0, 1], [2, 3]])})])
    # The red channel, with the top row first.
    expected = np.array([[0, 85], [170, 255]])[:: 1 if is_reversed else -1]

    url = parse_html(chart).findall(".//image")[-1].get("href")
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")
    np.testing.assert_allclose(np.asarray(image)[..., 0], expected, atol=1)

    figure = compose_figure([chart], width_mm=85)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    centres = [(0.3, 0.7), (0.7, 0.7), (0.3, 0.3), (0.7, 0.3)]
    columns, rows = figure.axes[0].transAxes.transform(centres).astype(int).T
    pixels = np.asarray(canvas.buffer_rgba())[-rows, columns, 0]
    np.testing.assert_allclose(pixels, expected.ravel(), atol=1)


def test_both_back_ends_draw_rows_at_their_values():
    x = Axis(limits=(0, 10), guides=(5,))
    y = Axis("Array", ticks={0: "a", 1: "b"}, is_reversed=True)
    plot = replace(PLOT, x=x, y=y, layers=(HorizontalBox(),), layout="rows", guide_label="")
    first = create_series([1, 2, 3, 4, 6], [0], name="first", is_flagged=True)
    second = create_series([5, 6, 7, 8, 9], [1], name="second", is_collapsed=True)
    chart = Chart(plot, [first, second])

    root = parse_html(chart)
    row = root.find(".//p[@class='flagged']")
    assert list(row.itertext()) == ["a", "3"]
    spans = [(line.get("x1"), line.get("x2")) for line in row.iter("line")]
    assert spans == [("50.0%", "50.0%"), ("10.0%", "60.0%"), ("20.0%", "40.0%")]
    assert root.find(".//details//circle").get("cx") == "70.0%"
    assert [line.get("x1") for line in root.iterfind(".//*[@class='rug']")] == ["30.0%", "70.0%"]

    (axes,) = compose_figure([chart], width_mm=85).axes
    medians = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert (medians["first"], medians["second"]) == ([[3, 0]], [[7, 1]])
    assert [text.get_text() for text in axes.get_yticklabels()] == ["a", "b"]
