"""The ``[simulator]`` table of a data-set file, in format 1.

Each attribute has the name of a field of the simulator's dataclass, which holds its default and
its meaning. The TOML keys are fixed, and baselines store a hash of them: if a field is renamed,
keep its key with ``field(name=...)``.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct, field, structs

from affybench.data.simulator.chip import PROBE_SET_RANGE

Fraction = Annotated[float, Meta(ge=0, le=1)]
Effect = Annotated[float, Meta(ge=0, le=3)]
Level = Annotated[float, Meta(ge=0.001, le=1e6)]
FoldChange = Annotated[float, Meta(ge=1.01, le=100)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    def get_arguments(self) -> dict[str, Any]:
        """Return the values that the file sets, as keyword arguments for the dataclass."""
        return {name: value for name, value in structs.asdict(self).items() if value is not None}

    @classmethod
    def encode_fields(cls, instance: object) -> dict[str, object]:
        """Return the fields of the dataclass ``instance`` under their TOML keys, for hashing."""
        return {entry.encode_name: getattr(instance, entry.name) for entry in structs.fields(cls)}


class ChipTable(_Table, frozen=True):
    probe_sets: Annotated[int, Meta(ge=PROBE_SET_RANGE[0], le=PROBE_SET_RANGE[1])] | None = None
    pairs: Annotated[int, Meta(ge=4, le=20)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] | None = None
    side: Annotated[int, Meta(ge=0, le=3000)] | None = None


class TwoGroupsTable(_Table, frozen=True):
    arrays_per_group: Annotated[int, Meta(ge=2, le=1000)] | None = None
    changed_fraction: Fraction | None = field(default=None, name="changed_share")
    min_fold: FoldChange | None = field(default=None, name="least_fold")
    max_fold: FoldChange | None = field(default=None, name="greatest_fold")


class ParametersTable(_Table, frozen=True):
    median_pm: Level | None = None
    abundance_sd: Effect | None = None
    absent_fraction: Fraction | None = field(default=None, name="absent_share")
    tissue_correlation: Fraction | None = None
    usual_amount: Level | None = None
    sample_sd: Effect | None = None
    half_saturation: Level | None = None
    specific_stacking: Effect | None = None
    transcript_sd: Effect | None = None
    probe_sd: Effect | None = None
    mismatch_penalty: Effect | None = None
    mismatch_sd: Effect | None = None
    loss_odds: Level | None = None
    washing: Effect | None = None
    dead_fraction: Fraction | None = field(default=None, name="dead_share")
    nonspecific: Fraction | None = None
    nonspecific_stacking: Effect | None = None
    nonspecific_pair_sd: Effect | None = None
    nonspecific_cell_sd: Effect | None = None
    cross_fraction: Fraction | None = field(default=None, name="cross_share")
    capacity: Level | None = None
    optical: Level | None = None
    ceiling: Level | None = None
    cell_sd: Effect | None = None
    shot_noise: Effect | None = None
    wafer_cell_sd: Effect | None = None
    wafer_pair_sd: Effect | None = None
    pair_sd: Effect | None = None
    gain_sd: Effect | None = None
    optical_sd: Effect | None = None
    stringency_sd: Effect | None = None
    gradient_sd: Effect | None = None
    blemishes: Annotated[float, Meta(ge=0, le=100)] | None = None
    outlier_fraction: Fraction | None = field(default=None, name="outlier_share")


class SimulatorTable(Struct, frozen=True, forbid_unknown_fields=True):
    chip: ChipTable = field(default_factory=ChipTable)
    parameters: ParametersTable = field(default_factory=ParametersTable)
    two_groups: TwoGroupsTable | None = None
