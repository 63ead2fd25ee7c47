"""The text of the verdict: the recommendation, the overall score's definition and its limits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from affybench.model.diagnostics import format_diagnostic
from affybench.model.results import OVERALL, BenchmarkResult, DatasetResult, Metric
from affybench.render.formatting import (
    format_percent,
    format_score,
    group_names_by_text,
    join_names,
)
from affybench.render.notes import describe_tuning, is_shrinkable_spread, is_user_method
from affybench.results.overall_score import get_weighted_metrics
from affybench.results.ranking import MethodRank, Ranking, get_ranked_assessments
from affybench.results.verdict import ACCURACY, DETECTION, Verdict, get_overall_scores
from affybench.tracks.registry import get_track_of_kind

_COMPONENT_TASKS = frozendict({DETECTION: "finding changes", ACCURACY: "sizing them"})
# The default components of an expression measure's overall score.
_COMPONENT_DEFINITIONS = frozendict(
    detection="detection (how well true changes stand out from unchanged genes)",
    accuracy="accuracy (how close the fold changes come to the true ones)",
    split_half="split-half agreement (how well the two halves of a gene's probes agree)",
)
_ORIGINAL_SCORE_NOTE = (
    "These results are from release 0.1, whose overall score ignored the size of fold changes and "
    "checked no method's validity."
)


def format_verdict_title(verdict: Verdict) -> str:
    datasets = verdict.datasets or verdict.datasets_without_score
    if len(datasets) == 1:
        return f"Verdict on the {verdict.data_origin} data set {datasets[0].name}"
    return f"Verdict on {len(datasets)} {verdict.data_origin} data sets"


def format_verdict_sentences(
    results: BenchmarkResult,
    verdict: Verdict,
    names: Mapping[str, str] = frozendict(),
    digits: int | None = None,
) -> list[str]:
    """Return the recommendation, then its qualifications. ``names`` holds display names."""
    if verdict.no_winner_reason:
        return [f"No method is recommended: {verdict.no_winner_reason}."]
    leader = verdict.ranking.method_ranks[0]
    return _VerdictFormatter(results, verdict, leader, names, digits).format_sentences()


@dataclass(frozen=True)
class _VerdictFormatter:
    results: BenchmarkResult
    verdict: Verdict
    leader: MethodRank
    names: Mapping[str, str]
    digits: int | None

    def format_sentences(self) -> list[str]:
        name = self.leader.method
        return [
            self._format_recommendation(),
            *describe_tuning(self.results.methods[name], self._join(name), self.verdict.datasets),
            *self._describe_weight_sensitivity(),
            *self._describe_component_leaders(),
            *self._describe_unranked_competitors(),
            *self._describe_largest_deficits(),
        ]

    def _join(self, *methods: str) -> str:
        """Join the display names of ``methods``."""
        return join_names(self.names.get(name, name) for name in methods)

    def _format_score(self, value: float) -> str:
        return format_score(value, self.results.metrics[OVERALL], self.digits)

    def _format_recommendation(self) -> str:
        leader = self.leader
        name, score = self._join(leader.method), self._format_score(leader.value)
        if leader.interval:
            score += " (90% interval {} to {})".format(*map(self._format_score, leader.interval))
        if leader.tied_with:
            return (
                f"{name} has the best overall score, {score}, but these data cannot tell it from "
                f"{self._join(*leader.tied_with)}. Use "
                f"{'either' if len(leader.tied_with) == 1 else 'any of these'}."
            )
        if leader.rank_interval is None:
            return (
                f"{name} has the best overall score, {score}, but these data are too few to say "
                "whether its lead is more than chance."
            )
        return f"Use {name}: its overall score, {score}, beats every other ranked method's."

    def _describe_weight_sensitivity(self) -> Iterator[str]:
        fractions, leader = self.verdict.lead_fractions, self.leader.method
        if not fractions:
            return
        text = (
            f"Under other weights, {self._join(leader)} "
            f"leads {format_percent(fractions[leader])} of the time"
        )
        runner_up = max((name for name in fractions if name != leader), key=fractions.__getitem__)
        if fractions[runner_up] >= 0.005:
            text += f", and {self._join(runner_up)} {format_percent(fractions[runner_up])}"
        yield f"{text}."

    def _describe_component_leaders(self) -> Iterator[str]:
        for id, (best, *tied) in self.verdict.best_by_component.items():
            score = self._format_score(self.verdict.averages[best].scores[id])
            ties = f", tied with {self._join(*tied)}" if tied else ""
            yield f"Best at {_COMPONENT_TASKS[id]}: {self._join(best)} ({id} {score}){ties}."

    def _describe_unranked_competitors(self) -> Iterator[str]:
        """Name the methods that lack a score on one data set, but beat the leader on another."""
        verdict, leader = self.verdict, self.leader.method
        scores = {dataset.name: get_overall_scores(dataset) for dataset in verdict.datasets}
        for name in verdict.missing_reasons:
            if name in verdict.exclusion_reasons or self.results.methods[name].kind == "control":
                continue
            if ahead := [key for key, each in scores.items() if each.get(name, 0) > each[leader]]:
                yield (
                    f"{self._join(name)} lacks a score on some data sets and is not ranked, but "
                    f"scores above {self._join(leader)} on {join_names(ahead)}."
                )

    def _describe_largest_deficits(self) -> Iterator[str]:
        verdict = self.verdict
        if len(verdict.datasets) == 1:
            return
        component_leaders = [names[0] for names in verdict.best_by_component.values()]
        for name in dict.fromkeys([self.leader.method, *component_leaders]):
            if deficit := verdict.largest_deficits.get(name):
                yield (
                    f"At worst, {self._join(name)} is {self._format_score(deficit.size)} behind "
                    f"{self._join(verdict.leaders[deficit.dataset])} on {deficit.dataset}."
                )
            else:
                yield f"{self._join(name)} leads on every data set."


def format_exclusion_reasons(verdict: Verdict, method: str) -> list[str]:
    """Return why ``method`` is ranked apart: one clause for each code, from its first data set."""
    clauses: dict[str, str] = {}
    for reason, datasets in verdict.exclusion_reasons.get(method, {}).items():
        suffix = f" (seen on {datasets[0]})" if reason.details else ""
        clauses.setdefault(reason.code, format_diagnostic(reason) + suffix)
    return list(clauses.values())


def format_missing_reasons(verdict: Verdict, method: str) -> list[str]:
    """Return the clauses on why ``method`` has no overall score on some data sets."""
    reasons = verdict.missing_reasons.get(method, {})
    return [f"{reason} on {join_names(datasets)}" for reason, datasets in reasons.items()]


def describe_leader(ranking: Ranking) -> str:
    """Return a sentence on the first rank of one data set. Empty if no two methods compete."""
    ranked, metric = ranking.get_group("ranked"), ranking.metric
    if len(ranked) < 2 or not metric or not ranking.is_meaningful:
        return ""
    leader = ranked[0]
    if is_shrinkable_spread(metric):
        return (
            f"{leader.method} has the lowest {metric.label}. Shrinking every value lowers "
            "a spread too, so that makes no method the winner."
        )
    clause = f"{leader.method} ranks first" + f" by {metric.label}" * (metric.id != OVERALL)
    if leader.tied_with:
        return f"{clause}, but cannot be told from {join_names(leader.tied_with)}."
    if leader.rank_interval is None:
        return f"{clause}; these data give no interval to say how surely."
    return f"{clause}, and can be told from every other ranked method."


def describe_overall_score(
    results: BenchmarkResult, datasets: Sequence[DatasetResult], *, with_hint: bool = True
) -> list[str]:
    """Return the definition of the overall score on ``datasets``, once for each distinct one."""
    names_by_definition = group_names_by_text(
        (dataset.name, _describe_components(results, dataset)) for dataset in datasets
    )
    sentences = []
    for definition, names in names_by_definition.items():
        if definition:
            start = f"On {join_names(names)}, the" if len(names_by_definition) > 1 else "The"
            sentences.append(f"{start} overall score, from 0 to 1, is {definition}.")
    if sentences and results.has_original_overall_score and any(map(_has_design, datasets)):
        sentences.append(_ORIGINAL_SCORE_NOTE + " Run them again for today's score." * with_hint)
    return sentences


def _describe_components(results: BenchmarkResult, dataset: DatasetResult) -> str:
    components = get_weighted_metrics(results, dataset)
    definitions = [
        _COMPONENT_DEFINITIONS.get(metric.id, metric.label)
        if _has_design(dataset)
        else _define_metric(metric)
        for metric in components
    ]
    if len(components) == 1 and components[0].ideal == 1 and components[0].better == "higher":
        return definitions[0]
    total_weight = sum(metric.weight for metric in components)
    return join_names(
        f"{metric.weight / total_weight:.0%} {definition}"
        for metric, definition in zip(components, definitions, strict=True)
    )


def _define_metric(metric: Metric) -> str:
    """Return the label of ``metric``, with the first sentence of its meaning in parentheses."""
    meaning = metric.meaning.partition(". ")[0].removesuffix(".")
    return f"{metric.label} ({meaning[:1].lower()}{meaning[1:]})"


def describe_limitations(results: BenchmarkResult) -> list[str]:
    """Return the limitations of the verdict that apply to ``results``."""
    compared = [
        dataset
        for dataset in results.datasets
        if _has_design(dataset) and len(get_ranked_assessments(results, dataset)) > 1
    ]
    sentences = []
    if all(dataset.simulated for dataset in results.datasets):
        sentences.append("Simulated data cannot show how a method does on real arrays.")
    if any(each.kind != "replicates" and get_overall_scores(each) for each in compared):
        sentences.append(
            "No benchmark with a public design can stop a method that looks the answers up, and "
            "ours is known to catch only the tricks that the built-in controls use."
        )
    has_user_method = any(map(is_user_method, results.methods.values()))
    if compared and has_user_method and all(each.kind != "two-group" for each in compared):
        sentences.append(
            "Some tricks show only where many genes change: try a new method on sim-dense."
        )
    return sentences


def _has_design(dataset: DatasetResult) -> bool:
    return get_track_of_kind(dataset.kind).has_design
