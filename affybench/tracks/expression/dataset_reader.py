"""A data set's arrays, opened on demand, with their hashes and probe-level figure data."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from affybench.analyses.quality import measure_quality
from affybench.analyses.quality_flags import flag_outlier_arrays
from affybench.data.resolution import select_design_arrays
from affybench.harness.cache_keys import compute_cache_key
from affybench.metrics.breakdown import encode_names
from affybench.model.chip import Arrays
from affybench.model.dataset import Dataset
from affybench.model.design import Design
from affybench.model.diagnostics import Diagnostic
from affybench.model.errors import InputError, Unsupported
from affybench.model.results import Assessment, Curves
from affybench.model.types import Bytes, Floats
from affybench.pipeline.runner import attach_sequences
from affybench.runtime.cache import get_or_compute, hash_values
from affybench.runtime.config import track_progress
from affybench.runtime.parallel import map_ordered, map_parallel

_QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_MAX_RETAINED_BYTES = 640 << 20
# The false positives are known only after scoring. PMs are retained until then, up to this size,
# and the remaining arrays are read again.
_MAX_RETAINED_PM_BYTES = 64 << 20


class DatasetReader:
    """Reads the arrays of ``dataset``. With ``keep_in_memory``, it retains up to 640 MiB."""

    def __init__(self, dataset: Dataset, *, keep_in_memory: bool = False) -> None:
        self.dataset = dataset
        self.probe_samples = ProbeSampleCollector(dataset.design)
        self._keep_in_memory = keep_in_memory
        self._retained: dict[int, Floats] = {}
        # Each array's log2 quantiles and hash, recorded as it is read to avoid a second read.
        self._summaries: dict[int, tuple[Floats, str]] = {}

    @cached_property
    def all_arrays(self) -> Arrays:
        return self.dataset.open()

    @cached_property
    def arrays(self) -> Arrays:
        """The design's arrays, in its order and under its names."""
        selected = select_design_arrays(self.dataset, self.all_arrays)

        def read_array(index: int) -> Floats:
            if index in self._retained:
                return self._retained[index]
            intensities = selected.read(index)
            if self._keep_in_memory and (index + 1) * intensities.nbytes <= _MAX_RETAINED_BYTES:
                self._retained[index] = intensities
            # Binary CEL files hold single precision, and their text form must hash equally.
            pm = intensities.take(selected.chip.pm).astype(np.float32)
            ranks = (_QUANTILES * (len(pm) - 1)).round().astype(int)
            quantiles = np.log2(np.maximum(np.sort(pm)[ranks], 1), dtype=np.float64)
            self._summaries[index] = quantiles, hash_values(pm)
            self.probe_samples.retain_array(index, pm)
            return intensities

        finder = selected.find_sequences
        return replace(selected, read=read_array, find_sequences=finder and _memoise_lookup(finder))

    @cached_property
    def fingerprints(self) -> list[str]:
        return map_parallel(self.arrays.fingerprint, range(len(self.arrays.names)))

    @cached_property
    def layout_key(self) -> str:
        chip = self.arrays.chip
        return hash_values(chip.rows, chip.cols, chip.probe_sets, chip.offsets, chip.pm, chip.mm)

    @cached_property
    def design_key(self) -> str:
        return _hash_design(self.dataset.design)

    @cached_property
    def data_key(self) -> str:
        return hash_values(self.layout_key, self.arrays.names, self.fingerprints)

    @cached_property
    def sequences_key(self) -> str | None:
        try:
            return hash_values(attach_sequences(self.arrays).chip.sequences)
        except Unsupported:
            return None

    def release_memory(self) -> None:
        self._retained.clear()

    @cached_property
    def brightness(self) -> Floats:
        """Each probe set's mean log2 raw PM, over its probes and all arrays."""
        arrays, chip = self.arrays, self.arrays.chip

        def sum_logs(index: int) -> Floats:
            logs = np.log2(np.maximum(arrays.read(index).take(chip.pm), 1))
            return np.add.reduceat(logs, chip.offsets[:-1])

        total = np.zeros(len(chip.probe_sets))
        with track_progress("Reading arrays", len(arrays.names)) as advance:
            for sums in map_ordered(sum_logs, range(len(arrays.names))):
                total += sums
                advance(1)
        return total / np.diff(chip.offsets) / len(arrays.names)

    def find_flagged_arrays(self) -> dict[str, list[Diagnostic]]:
        """Return the arrays that ``qc`` would flag, with its reasons."""

        def check_quality() -> dict[str, list[Diagnostic]]:
            flagged = flag_outlier_arrays(measure_quality(self.arrays))
            return {name: [flag.reason for flag in flagged[name]] for name in flagged}

        return get_or_compute("outputs", compute_cache_key("flags", self.data_key), check_quality)

    def summarise_intensities(self) -> tuple[Floats, str]:
        """Return each array's PM quantiles, and a format-independent hash of the PMs."""

        def compute_summary() -> tuple[Floats, str]:
            indices = range(len(self.arrays.names))
            for _ in map_ordered(self.arrays.read, set(indices) - self._summaries.keys()):
                pass
            quantiles, digests = zip(*(self._summaries[index] for index in indices), strict=True)
            return np.array(quantiles), hash_values(digests)

        return get_or_compute("outputs", compute_cache_key(self.data_key), compute_summary)


def _memoise_lookup(find_sequences: Callable[[], Bytes]) -> Callable[[], Bytes]:
    """Memoise a failure too, so that a download that times out is attempted only once."""

    @cache
    def try_lookup() -> Bytes | InputError:
        try:
            return find_sequences()
        except InputError as error:
            return error

    def get_sequences() -> Bytes:
        result = try_lookup()
        if isinstance(result, InputError):
            raise result
        return result

    return get_sequences


def _hash_design(design: Design) -> str:
    """Return the hash that baselines store. It must be equal in every release and platform."""
    return hash_values(
        (design.kind, design.arrays, design.groups, design.blocks, sorted(design.excluded)),
        (design.spikes, design.concentrations.tolist(), design.both_directions),
        (design.pairs.tolist(), design.twofold_pairs.tolist()),
        [int(index) for index in design.core],
        [[[int(index) for index in side] for side in sides] for sides in design.comparisons],
        (design.tissues, [float(amount) for amount in design.amounts]),
        sorted(f"{name} {ratio:.6g}" for name, ratio in design.fold_changes.items()),
    )


class ProbeSampleCollector:
    """Collects the raw PMs of the true changes and of the top-ranked false positives."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._retained: dict[int, NDArray[np.float32]] = {}

    def retain_array(self, index: int, pm: NDArray[np.float32]) -> None:
        """Retain the PMs of array ``index``, if the design has true changes and they fit."""
        has_changes = self._design.kind in ("spike-in", "two-group")
        if has_changes and index * pm.nbytes < _MAX_RETAINED_PM_BYTES:
            self._retained[index] = pm

    def build_curves(
        self, assessments: Iterable[Assessment], arrays: Arrays | None = None, data_key: str = ""
    ) -> Curves:
        """Return the data set's figure data for the breakdown. ``arrays`` is None for matrices."""
        names = {
            name.decode()
            for assessment in assessments
            for table in ("changes", "false_positives")
            for name in assessment.curves.get(table, {}).get("names", ())
        }
        curves: Curves = {}
        if names:
            design = self._design
            curves["design"] = {
                "groups": encode_names(design.groups),
                "concentrations": design.concentrations,
            }
        if names and arrays:
            selected = sorted(names.intersection(arrays.chip.probe_sets))
            key = compute_cache_key("probes", data_key, selected)
            curves["probes"] = get_or_compute(
                "outputs", key, lambda: self._read_probes(arrays, selected)
            )
        self._retained.clear()
        return curves

    def _read_probes(self, arrays: Arrays, names: list[str]) -> dict[str, NDArray[np.generic]]:
        chip = arrays.chip
        index_by_name = {name: index for index, name in enumerate(chip.probe_sets)}
        probe_ranges = [
            np.arange(*chip.offsets[index_by_name[name] : index_by_name[name] + 2])
            for name in names
        ]
        probes = np.concatenate(probe_ranges)

        def read_array(index: int) -> NDArray[np.float32]:
            if index in self._retained:
                return self._retained[index][probes]
            return arrays.read(index).take(chip.pm[probes]).astype(np.float32)

        return {
            "names": encode_names(names),
            "offsets": np.cumsum([0, *map(len, probe_ranges)]),
            "pm": np.column_stack(map_parallel(read_array, range(len(arrays.names)))),
        }
