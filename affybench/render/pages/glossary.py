"""The glossary: technical terms, linked to their definitions where a page first uses them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from markupsafe import Markup, escape

from affybench.model.results import Metric


class Term(NamedTuple):
    name: str
    pattern: str
    """A regular expression for its inflected forms. A lower-case one also matches capitalised."""
    definition: str


# fmt: off
_TERMS = (
    Term("90% interval", r"90% intervals?",
         "How far a score might move if the experiment were done again, with other arrays and "
         "genes. It holds the true value nine times in ten."),
    Term("Accuracy", r"accuracy",
         "How close the reported fold changes come to the true ones."),
    Term("AUC", r"AUCs?",
         "Area under the curve: one number for how high a ROC curve runs. Higher is better."),
    Term("Ceiling", r"ceiling",
         "The highest value that a score can reach on these data. The true changes occupy ranks "
         "even in a perfect list, so affycomp's AUC stays below 1."),
    Term("Core arrays", r"core arrays?",
         "The arrays that some scores use, so that every mixture counts equally. They are all the "
         "arrays, unless the data set names fewer."),
    Term("Detection", r"detection",
         "How well a method's list of strongest changes holds the true changes and nothing else."),
    Term("False positive", r"false positives?",
         "A probe set that seems to change, although it does not."),
    Term("FDR", r"FDR",
         "False discovery rate: the fraction of a list of discoveries that is expected to be "
         "wrong. Lists are cut by Benjamini and Hochberg's rule."),
    Term("Floor", r"floor(?:ed)?",
         "A lowest value that many probe sets have, because the method, or the taking of logs, "
         "raised them to it. They then seem to have no noise."),
    Term("IQR", r"IQRs?", "Interquartile range: the width of the middle half of some values."),
    Term("Latin square", r"Latin squares?",
         "A spike-in in which the concentrations move round from array to array, so that every "
         "spike is seen at every concentration."),
    Term("Log ratio", r"log[- ]ratios?",
         "A fold change on the log₂ scale: 1 is twice as much, −1 is half, and 0 is no change."),
    Term("MM", r"MMs?",
         "Mismatch probe: a copy of a PM probe with its middle base changed, to measure stray "
         "binding."),
    Term("Moderated t", r"moderated t",
         "The t-test of limma, which steadies each probe set's variance with those of the others."),
    Term("Null", r"nulls?",
         "A probe set that is known not to change. Any change reported for it is noise."),
    Term("Paired difference", r"paired differences?",
         "Two methods' scores, subtracted on the same resamples of the data. It can tell them "
         "apart even where their own intervals overlap."),
    Term("PM", r"PMs?", "Perfect-match probe: one whose sequence matches its gene's."),
    Term("pM", r"pM", "Picomolar: the concentration of a spike in the sample."),
    Term("Probe set", r"probe sets?",
         "The probes on a chip that measure one gene. A method turns their intensities into one "
         "expression value for each array."),
    Term("Ranked apart", r"ranked apart",
         "Scored, but excluded from the ranking, because the method uses knowledge that the others "
         "lack, or changes the data in a way that would mislead a later analysis."),
    Term("Replicates", r"replicates?", "Arrays of the same sample or the same condition."),
    Term("ROC curve", r"ROC(?: curves?)?",
         "Go down a list of probe sets, strongest change first. The curve shows the true changes "
         "found against the false positives met on the way. Higher is better."),
    Term("SD", r"SDs?", "Standard deviation: how much values scatter, here in log₂ units."),
    Term("Spike", r"spikes?(?!-)",
         "A transcript that was added to the samples in known amounts, so that its true changes "
         "are known."),
    Term("Split-half agreement", r"split-half(?: agreement)?",
         "Each gene is measured twice, once from each half of its probes. The better a method, "
         "the more those two agree across the arrays. It needs no known truth."),
)
# fmt: on


class Glossary:
    """Links the first use of each term in a section of a page, and records the terms used."""

    def __init__(self, method_anchors: Mapping[str, str] = frozendict()) -> None:
        """``method_anchors`` maps each method's name to the element id of its description."""
        self._method_anchors = method_anchors
        self._used_indices: set[int] = set()
        self._linked_anchors: set[str] = set()
        self._term_pattern = re.compile(
            "|".join(rf"(?<![\w-])({_allow_capital(term.pattern)})(?!\w)" for term in _TERMS)
        )
        names = "|".join(map(re.escape, sorted(method_anchors, key=len, reverse=True))) or "(?!)"
        self._method_pattern = re.compile(rf"(?<![\w-])({names})(?![\w-])")

    def start_section(self) -> str:
        """Link every term again at its next use. The result is empty, for use in a template."""
        self._linked_anchors.clear()
        return ""

    def link_terms(self, text: str) -> Markup:
        """Escape ``text``, and link the terms that this section has not linked yet."""
        parts: list[str] = []
        offset = 0
        for match in self._term_pattern.finditer(text):
            index = (match.lastindex or 1) - 1
            self._used_indices.add(index)
            parts += [text[offset : match.start()], self._link_once(f"term-{index}", match[0])]
            offset = match.end()
        return Markup().join([*parts, text[offset:]])

    def link_terms_and_methods(self, text: str) -> Markup:
        """Like ``link_terms``, but also link each method's name to its description."""
        return Markup().join(
            self._link_once(self._method_anchors[part], part)
            if index % 2
            else self.link_terms(part)
            for index, part in enumerate(self._method_pattern.split(text))
        )

    def define_metrics(self, metrics: Iterable[Metric]) -> Iterator[tuple[Metric, Markup]]:
        """Yield each metric with its meaning, omitting a remark that an earlier one has too."""
        remarks = set()
        for metric in metrics:
            definition, _, remark = metric.meaning.partition(". ")
            yield metric, self.link_terms(f"{definition}." if remark in remarks else metric.meaning)
            if remark:
                remarks.add(remark)

    def get_used_terms(self) -> dict[str, Term]:
        """Return the terms that the page has used so far, by element id."""
        return {f"term-{index}": _TERMS[index] for index in sorted(self._used_indices)}

    def _link_once(self, anchor: str, text: str) -> Markup:
        if anchor in self._linked_anchors:
            return escape(text)
        self._linked_anchors.add(anchor)
        return Markup('<a class="term" href="#{}">{}</a>').format(anchor, text)


def _allow_capital(pattern: str) -> str:
    is_word = pattern[:2].islower()
    return f"[{pattern[0]}{pattern[0].upper()}]{pattern[1:]}" if is_word else pattern
