"""The page of a sweep: the winner's test results, the Pareto frontier and the factors' effects."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import pandas as pd
from markupsafe import Markup

from affybench.model.diagnostics import Diagnostic, format_diagnostic
from affybench.model.results import OVERALL, BenchmarkResult, DatasetResult, Metric
from affybench.render.charts.figures import ACCURACY_PRECISION, TRADE_OFF_METRICS
from affybench.render.charts.layers import Layer, Line, Symbols
from affybench.render.charts.specification import Chart, Series
from affybench.render.charts.styles import DARK_GREY, MARKERS, PALETTE, TEXT_COLOUR, SeriesStyle
from affybench.render.formatting import format_percent, join_names
from affybench.render.pages import render_page
from affybench.render.pages.glossary import Glossary
from affybench.render.tables.model import (
    Cell,
    Column,
    Row,
    Table,
    create_difference_cell,
    create_metric_column,
    create_score_cell,
)
from affybench.results.ranking import MethodRank, Ranking, get_headline_metrics, rank_methods

_INTERACTIONS = "interactions"
_MAX_HEADLINE_COUNT = 7


@dataclass(frozen=True, eq=False)
class _WinnerResult:
    """The rank of the sweep's winner on one data set. ``rank`` is None if it has no score."""

    dataset: DatasetResult
    ranking: Ranking
    rank: MethodRank | None

    @property
    def verdict(self) -> str | None:
        difference = self.rank and self.rank.difference
        return difference.verdict if difference else None


def find_trade_off_metrics(recipes: pd.DataFrame) -> tuple[str, str] | None:
    """Return the ids of the precision and accuracy metrics that ``recipes`` has columns for."""
    return next((scores for scores in TRADE_OFF_METRICS if set(scores) <= set(recipes)), None)


def render_sweep_page(
    search_results: BenchmarkResult,
    test_results: BenchmarkResult,
    recipes: pd.DataFrame,
    variances: pd.DataFrame,
    invalid_counts: Counter[Diagnostic],
    rank_by: str | None,
    baseline: str,
) -> str:
    """Return the page.

    ``search_results`` has every recipe on the first data set, and ``test_results`` the best ones
    on every data set. ``recipes`` has a row for each recipe, best first. ``variances`` has the
    fraction of each metric's variance (rows) that each factor explains (columns).
    ``invalid_counts`` counts the invalid combinations of steps by reason.
    """
    (dataset,) = search_results.datasets
    winner, ranked = recipes.index[0], recipes[recipes["rank"].notna()]
    factors = [name for name in variances.columns if name != _INTERACTIONS]
    outcomes = []
    for each in test_results.datasets:
        ranking = rank_methods(test_results, each, by=rank_by, reference=baseline)
        rank = next((row for row in ranking.method_ranks if row.method == winner), None)
        outcomes.append(_WinnerResult(each, ranking, rank))
    charts = []
    if metric_ids := find_trade_off_metrics(recipes):
        spread, slope = (search_results.metrics[id] for id in metric_ids)
        charts = [
            _build_frontier_chart(ranked, factor, spread, slope, simulated=dataset.simulated)
            for factor in factors
        ]
    primary_metrics = [
        search_results.metrics[id] for id in (rank_by, OVERALL) if id in search_results.metrics
    ]
    metrics = [
        each
        for each in dict.fromkeys(
            [*primary_metrics, *get_headline_metrics(search_results, dataset)]
        )
        if each.id in recipes
    ][:_MAX_HEADLINE_COUNT]
    return render_page(
        "sweep.html.j2",
        title="affybench sweep",
        glossary=Glossary(),
        dataset=dataset,
        winner=winner,
        baseline=baseline,
        winner_html=_format_recipe_name(winner),
        outcome_table=_build_winner_table(outcomes, winner, baseline),
        conclusion=_format_conclusion(outcomes, baseline),
        charts=charts,
        metrics=metrics,
        variance_table=_build_variance_table(variances, metrics),
        recipe_table=_build_recipe_table(recipes, metrics),
        has_frontier=recipes["frontier"].any(),
        invalid_counts=invalid_counts,
    )


def _format_recipe_name(name: str) -> Markup:
    """Escape ``name``, and allow a line break after each slash."""
    return Markup("/<wbr>").join(name.split("/"))


def _build_winner_table(outcomes: list[_WinnerResult], winner: str, baseline: str) -> Table:
    """Return the score of ``winner`` on each data set, and its difference from ``baseline``."""
    columns = {
        "difference": Column(f"Minus {baseline}"),
        "score": Column("Its score"),
        "metric": Column("Of", is_text=True),
        "role": Column("Role", is_text=True),
    }
    rows = []
    for index, outcome in enumerate(outcomes):
        dataset, rank, metric = outcome.dataset, outcome.rank, outcome.ranking.metric
        cells = {"role": Cell("test" if index else "selection")}
        if rank and metric:
            cells["score"] = create_score_cell(rank.value, metric, rank.interval)
            cells["metric"] = Cell(metric.label + ", ranked apart" * (rank.group == "apart"))
            if rank.difference:
                cell = create_difference_cell(rank.difference, metric, with_verdict=True)
                cells["difference"] = replace(cell, css_class="flag" * (outcome.verdict == "worse"))
        else:
            reason = dataset.entries[winner].reason
            text = format_diagnostic(reason) if reason else "Not ranked."
            cells["metric"] = Cell(text, css_class="about")
        badge_html = Markup('{} <span class="badge">simulated</span>').format(dataset.name)
        rows.append(Row(dataset.name, cells, label_html=badge_html if dataset.simulated else None))
    return Table("Data set", columns, rows)


def _build_variance_table(variances: pd.DataFrame, metrics: list[Metric]) -> Table:
    """Return the fraction of each metric's variance that each factor explains."""

    def create_cell(fraction: float) -> Cell:
        if math.isnan(fraction):
            return Cell()
        return Cell(format_percent(fraction), css_style=f"--shade:{1.5 * fraction:.2f}")

    fractions = variances.to_dict("index")
    rows = [
        Row(
            metric.label,
            {factor: create_cell(fractions[metric.id][factor]) for factor in variances.columns},
        )
        for metric in metrics
        if metric.id in fractions
    ]
    return Table("Score", {factor: Column(factor) for factor in variances.columns}, rows)


def _build_recipe_table(recipes: pd.DataFrame, metrics: list[Metric]) -> Table:
    columns = {"rank": Column("Rank", sort_order="ascending")}
    columns |= {metric.id: create_metric_column(metric) for metric in metrics}
    rows = []
    for name, record in zip(recipes.index, recipes.to_dict("records"), strict=True):
        cells = (
            {} if pd.isna(record["rank"]) else {"rank": Cell(str(record["rank"]), record["rank"])}
        )
        for metric in metrics:
            cell = create_score_cell(record[metric.id], metric)
            if metric.better == "nearer" and metric.ideal:
                cell = replace(cell, sort_key=abs(cell.value - metric.ideal))
            cells[metric.id] = cell
        label_html = _format_recipe_name(name + " ◆" * bool(record["frontier"]))
        if record["remark"]:
            label_html += Markup("<small>{}</small>").format(record["remark"])
        rows.append(Row(name, cells, label_html=label_html))
    return Table("Recipe", columns, rows)


def _format_conclusion(outcomes: list[_WinnerResult], baseline: str) -> str:
    """The first of ``outcomes`` is on the data set that selected the winner; the rest are tests."""
    selection, *tests = outcomes
    sentences = [f"Even there it is behind {baseline}."] if selection.verdict == "worse" else []
    sentences.append(_describe_tests(tests, baseline))
    verdicts = {outcome.verdict for outcome in outcomes}
    if any(test.rank and test.rank.group == "apart" for test in tests):
        sentences.append("It failed a check of validity, so do not use it.")
    elif "worse" in verdicts and "better" not in verdicts:
        sentences.append(f"Keep {baseline}.")
    return " ".join(sentences)


def _describe_tests(tests: list[_WinnerResult], baseline: str) -> str:
    if not tests:
        return "It was tested on no other data set, so its rank may be due to chance."
    phrases = {
        "worse": f"lost to {baseline} on",
        "tied": f"could not be told from {baseline} on",
        "better": f"beat {baseline} on",
        None: f"could not be compared with {baseline} on",
    }
    parts = []
    for verdict, phrase in phrases.items():
        names = [test.dataset.name for test in tests if test.verdict == verdict]
        if names:
            scope = "every test" if len(names) == len(tests) > 1 else join_names(names)
            parts.append(f"{phrase} {scope}")
    return f"It {'; it '.join(parts)}."


def _build_frontier_chart(
    recipes: pd.DataFrame, factor: str, spread: Metric, slope: Metric, *, simulated: bool
) -> Chart:
    """Plot ``slope`` against ``spread`` for ``recipes``, best first, coloured by ``factor``."""

    def create_series(rows: pd.DataFrame, style: SeriesStyle, layer: Layer) -> Series:
        curve = {"x": rows[spread.id].to_numpy(float), "y": rows[slope.id].to_numpy(float)}
        return Series(curve, style, layers=(layer,))

    levels = [
        create_series(
            rows,
            SeriesStyle(PALETTE[index % len(PALETTE)], marker=MARKERS[index % len(MARKERS)]),
            Symbols(str(level), size=0.9, opacity=0.8),
        )
        for index, (level, rows) in enumerate(recipes.groupby(factor, sort=False))
    ]
    frontier = create_series(
        recipes[recipes["frontier"]].sort_values(spread.id),
        SeriesStyle(DARK_GREY),
        Line("frontier", size=0.6, marker_limit=0),
    )
    winner = create_series(
        recipes.head(1), SeriesStyle(TEXT_COLOUR), Symbols("the best", size=2.6, opacity=0.3)
    )
    plot = replace(
        ACCURACY_PRECISION,
        title=f"Coloured by “{factor}”",
        caption="",
        x=replace(ACCURACY_PRECISION.x, label=spread.label),
        y=replace(ACCURACY_PRECISION.y, label=slope.label),
        size=(480, 290),
    )
    return Chart(plot, [*levels, frontier, winner], simulated=simulated)
