"""Validation of a job's arrays, which rejects corrupt, blank, saturated and duplicate ones.

Each array is checked as it is read. After the first failure every array is checked, so that one
error can list all the invalid ones.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from affybench.data.array_discovery import Scan
from affybench.formats.cel.header import CelData
from affybench.model.chip import Chip
from affybench.model.diagnostics import Diagnostic, DiagnosticType, Severity, format_diagnostic
from affybench.model.errors import InputError
from affybench.model.types import Floats
from affybench.runtime.cache import hash_values, load_cache_entry, save_cache_entry
from affybench.runtime.diagnostics import emit_diagnostic
from affybench.runtime.parallel import map_parallel

GARBLED_LINES = DiagnosticType(
    "garbled_lines",
    Severity.WARNING,
    "{file} has {line_count:#garbled line}, which left {cell_count:#cell} without a reliable "
    "intensity. Such a cell is estimated from its probe set; every other cell was read exactly.",
)
RECOVERED_LINES = replace(
    GARBLED_LINES,
    template="{file} has {line_count:#garbled line}, but every intensity could be read.",
)
DUPLICATE_ARRAY = DiagnosticType(
    "duplicate_array", Severity.ERROR, "{array} has the same intensities as {original}."
)
INVALID_ARRAYS = DiagnosticType(
    "invalid_arrays",
    Severity.ERROR,
    "{invalid_count} of the {array_count} arrays cannot be used:{causes}",
    "\nReplace each file, or add: {arrays:@exclude}",
)
DUPLICATE_ARRAYS = DiagnosticType(
    "duplicate_arrays",
    Severity.ERROR,
    INVALID_ARRAYS.template,
    INVALID_ARRAYS.hint + "\nA copy that counts as a replicate biases the estimate of the noise "
    "downwards. To use copies deliberately, set {@allow_identical}.",
)

_SKETCH_SIZE = 256
# A text file rounds to one decimal, and a binary file to single precision.
_TEXT_TOLERANCE, _FLOAT32_TOLERANCE = 0.0501, 1e-7

_REPLACE_ARRAY_HINT = (
    "Its scan or its export failed. Replace the file, or exclude it with {exclude:@exclude}."
)
BLANK_ARRAY = DiagnosticType(
    "blank_array",
    Severity.ERROR,
    "{array} is blank: {fraction:.0%} of its probes have the intensity {intensity:g}.",
    _REPLACE_ARRAY_HINT,
)
SATURATED_ARRAY = DiagnosticType(
    "saturated_array",
    Severity.ERROR,
    "{array} is saturated: {fraction:.1%} of its probes are at a ceiling of about "
    "{intensity:,.0f}, and the limit is {limit:.0%}.",
    _REPLACE_ARRAY_HINT,
)

# A scanner's background keeps real intensities above 0, and under 10% of them are equal.
_MAX_ZERO_FRACTION, _MAX_CONSTANT_FRACTION = 0.02, 0.9
# At this fraction, RMA on the other five of six arrays changes by a median of 0.02 log2 units.
_MAX_SATURATED_FRACTION = 0.02
# Fewer probes than this can have similar intensities by chance.
_MIN_SATURATED_COUNT = 25
# Older scanners' saturated cells are not exactly equal. They are within this ratio.
_CEILING_RATIO = 1.01
# Background intensities are dense too. They are within this ratio of the 5th percentile.
_BACKGROUND_RATIO = 16
# A noisy ceiling has its centre within this ratio of the 99.9% quantile.
_UPPER_TAIL_RATIO = 1.15
_SAMPLE_SIZE = 2048


def compute_sketch(values: Floats, chip: Chip | None) -> Floats:
    """Return a sketch for duplicate detection: evenly spaced probes, then the sum of all cells."""
    count = len(values if chip is None else chip.pm)
    indices = np.linspace(0, count - 1, _SKETCH_SIZE).astype(np.int64)
    return np.append(values[indices if chip is None else chip.pm[indices]], values.sum())


def _get_counts_key(identity: str | Floats) -> str:
    return hash_values(GARBLED_LINES.code, identity)


def _are_close(first: Floats, second: Floats) -> bool:
    return bool(np.allclose(first, second, _FLOAT32_TOLERANCE, _TEXT_TOLERANCE))


class ArrayValidator:
    """Reads the arrays of one job, on any number of threads, and rejects invalid ones."""

    def __init__(self, scans: Sequence[Scan], chip: Chip | None, allow_identical: bool) -> None:
        self._scans, self._chip, self._allow_identical = scans, chip, allow_identical
        self._sketches: dict[int, Floats] = {}
        # The mean of each sketch's sample. Only arrays with nearly equal means are compared.
        self._means = np.full(len(scans), np.nan)
        self._validated: set[int] = set()
        self._warned: set[int] = set()
        self._errors: dict[int, Diagnostic] = {}
        # For each duplicate, the first array with the same intensities.
        self._originals: dict[int, int] = {}
        self._index_by_fingerprint: dict[str, int] = {}
        self._lock = threading.Lock()

    def read(self, index: int) -> Floats:
        values = self._read_and_validate(index)
        if values is None or self._originals:
            raise self.create_error()
        return values

    def register_sketch(self, index: int, array_sketch: Floats) -> None:
        """Validate an array that another process has read."""
        self._find_duplicate(index, array_sketch)
        if self._originals:
            raise self.create_error()
        # Hashing every file would be slow, and a clean file can have a garbled file's sketch.
        if load_cache_entry("arrays", _get_counts_key(array_sketch)):
            self._warn_of_cached_counts(index, self._scans[index].compute_fingerprint())

    def get_fingerprint(self, index: int) -> str:
        """Hash an array's file. This validates it where cached results mean that it is not read."""
        fingerprint = self._scans[index].compute_fingerprint()
        first = self._index_by_fingerprint.setdefault(fingerprint, index)
        if first != index and not self._allow_identical:
            raise self.create_error()
        self._warn_of_cached_counts(index, fingerprint)
        return fingerprint

    def create_error(self, known_errors: Mapping[int, Diagnostic] | None = None) -> InputError:
        """Validate the remaining arrays, and return an error that lists all the invalid ones."""
        self._errors.update(known_errors or {})
        names = [scan.name for scan in self._scans]

        def validate_array(index: int) -> None:
            self._read_and_validate(index)

        map_parallel(validate_array, sorted(set(range(len(names))) - self._validated))
        errors, originals = dict(self._errors), dict(self._originals)
        if len(errors) == 1 and not originals:
            return InputError(*errors.values())
        for duplicate, original in originals.items():
            errors[duplicate] = DUPLICATE_ARRAY(array=names[duplicate], original=names[original])
        indices = sorted(errors)
        causes = (format_diagnostic(errors[index], with_hint=False) for index in indices)
        return InputError(
            (DUPLICATE_ARRAYS if originals else INVALID_ARRAYS)(
                invalid_count=len(indices),
                array_count=len(names),
                arrays=[names[index] for index in indices],
                codes=[errors[index].code for index in indices],
                originals=[names[originals[index]] for index in sorted(originals)],
                causes="".join(f"\n  {cause}" for cause in causes),
            )
        )

    def _read_and_validate(self, index: int) -> Floats | None:
        """Return the array's intensities, or record its error and return None."""
        if index in self._errors:
            return None
        scan = self._scans[index]
        try:
            data = scan.read()
        except InputError as error:
            self._errors[index] = error.diagnostic
            return None
        values = data.values
        if data.unreliable_cells and self._chip is not None:
            values = impute_unreliable_cells(data, self._chip)
        if index in self._validated:
            return values
        if diagnostic := check_intensities(scan.name, values, self._chip):
            self._errors[index] = diagnostic
            return None
        array_sketch = compute_sketch(values, self._chip)
        if data.garbled_line_count:
            counts = data.garbled_line_count, len(data.unreliable_cells)
            # For the processes that see only this array's fingerprint or its sketch.
            save_cache_entry("arrays", _get_counts_key(scan.compute_fingerprint()), counts)
            save_cache_entry("arrays", _get_counts_key(array_sketch), True)
            self._warn_of_garbled_lines(index, *counts)
        self._find_duplicate(index, array_sketch)
        self._validated.add(index)
        return values

    def _warn_of_cached_counts(self, index: int, fingerprint: str) -> None:
        if counts := load_cache_entry("arrays", _get_counts_key(fingerprint)):
            self._warn_of_garbled_lines(index, *counts)

    def _warn_of_garbled_lines(self, index: int, line_count: int, cell_count: int) -> None:
        with self._lock:
            if index in self._warned:
                return
            self._warned.add(index)
        file = self._scans[index].file_name
        diagnostic_type = GARBLED_LINES if cell_count else RECOVERED_LINES
        emit_diagnostic(diagnostic_type(file=file, line_count=line_count, cell_count=cell_count))

    def _find_duplicate(self, index: int, array_sketch: Floats) -> None:
        sample, total = array_sketch[:-1], array_sketch[-1]
        mean = sample.mean()
        with self._lock:
            is_near = np.abs(self._means - mean) <= _TEXT_TOLERANCE + _FLOAT32_TOLERANCE * mean
            self._means[index], self._sketches[index] = mean, array_sketch
        if self._allow_identical:
            return
        for other in np.flatnonzero(is_near).tolist():
            other_sample, other_total = self._sketches[other][:-1], self._sketches[other][-1]
            # Equal samples were rounded identically, so a duplicate's sum would be equal too.
            is_exact = np.array_equal(sample, other_sample)
            is_candidate = total == other_total if is_exact else _are_close(sample, other_sample)
            if other != index and is_candidate and self._have_same_values(index, other):
                self._record_duplicates(index, other)
                return

    def _have_same_values(self, index: int, other: int) -> bool:
        return _are_close(self._scans[index].read().values, self._scans[other].read().values)

    def _record_duplicates(self, *indices: int) -> None:
        with self._lock:
            originals = {self._originals.get(index, index) for index in indices}
            duplicates = [index for index, first in self._originals.items() if first in originals]
            for index in {*originals, *duplicates} - {min(originals)}:
                self._originals[index] = min(originals)


def check_intensities(array: str, values: Floats, chip: Chip | None) -> Diagnostic | None:
    """Return the error for a blank or saturated array, or None.

    A sample of the probes is tested against half of each limit, and all of them only if it fails.
    """
    step = max(1, len(values if chip is None else chip.pm) // _SAMPLE_SIZE)
    sample = values[::step] if chip is None else values[chip.pm[::step]]
    if _diagnose_intensities(array, np.sort(sample), limit_scale=0.5) is None:
        return None
    probes = values if chip is None else values[chip.pm]
    return _diagnose_intensities(array, np.sort(probes), limit_scale=1)


def _diagnose_intensities(array: str, ascending: Floats, limit_scale: float) -> Diagnostic | None:
    count, details = len(ascending), {"array": array, "exclude": [array]}
    median = ascending[count // 2]
    for intensity, limit in ((0, _MAX_ZERO_FRACTION), (median, _MAX_CONSTANT_FRACTION)):
        fraction = np.count_nonzero(ascending == intensity) / count
        if fraction > limit * limit_scale and count > 1:
            return BLANK_ARRAY(fraction=fraction, intensity=intensity, **details)
    saturated_count, ceiling = find_ceiling(ascending)
    limit = _MAX_SATURATED_FRACTION
    if saturated_count > max(limit * limit_scale * count, _MIN_SATURATED_COUNT):
        return SATURATED_ARRAY(
            fraction=saturated_count / count, intensity=ceiling, limit=limit, **details
        )
    return None


def find_ceiling(ascending: Floats) -> tuple[int, float]:
    """Return the count and the median of the largest cluster of nearly equal high intensities.

    A cluster is high if it is far above the background, or near the 99.9% quantile. Scanners'
    ceilings differ and files may be rescaled, so no absolute intensity is assumed.
    """
    background = _BACKGROUND_RATIO * ascending[len(ascending) // 20]
    upper_tail = ascending[-1 - len(ascending) // 1000] / _UPPER_TAIL_RATIO
    starts = np.arange(ascending.searchsorted(min(background, upper_tail)), len(ascending))
    counts = ascending.searchsorted(ascending[starts] * _CEILING_RATIO, "right") - starts
    largest = counts.argmax()
    return int(counts[largest]), float(ascending[starts[largest] + counts[largest] // 2])


def impute_unreliable_cells(data: CelData, chip: Chip) -> Floats:
    """Return the intensities, with each unreliable probe estimated from its own probe set.

    A probe with a reliable partner gets the set's median ratio of PM to MM. Any other gets the
    median of the set's reliable probes of its kind. No other array affects the estimate.
    """
    values = data.values.copy()
    # The appended element is for the index -1, which is a missing MM.
    reliable = np.append(np.maximum(values, 1), np.nan)
    reliable[list(data.unreliable_cells)] = np.nan
    for cells, partners in ((chip.pm, chip.mm), (chip.mm, chip.pm)):
        for probe in np.flatnonzero(np.isin(cells, data.unreliable_cells)):
            probe_set = chip.offsets.searchsorted(probe, "right") - 1
            probes = slice(*chip.offsets[probe_set : probe_set + 2])
            peers = reliable[cells[probes]]
            scaled_peers = peers / reliable[partners[probes]] * reliable[partners[probe]]
            for estimates in (scaled_peers, peers):
                if np.isfinite(estimates).any():
                    values[cells[probe]] = np.nanmedian(estimates)
                    break
    return values
