"""The simulator's parameters. scripts/fit_simulator.py fits most of the defaults."""

from dataclasses import dataclass

# Increment this whenever the same parameters and seeds would give other intensities.
SIMULATOR_VERSION = 1
# The prefix of every simulated chip's name, which marks its CEL files as simulated.
SIMULATED_CHIP_PREFIX = "Simulated-"

# The contribution of each dinucleotide to the log of a probe's binding constant, at the
# middle of the probe. Rows are the 5' base and columns the 3' one, both in the order A, C, G, T.
STACKING_ENERGIES = (
    (-0.259, -0.154, -0.599, -0.225),
    (0.043, 0.643, -0.324, 0.297),
    (0.259, 0.444, 0.107, 0.37),
    (-0.189, 0.081, -0.33, -0.164),
)


@dataclass(frozen=True)
class SimulatorParameters:
    """Each ``_sd`` is the SD of a natural log. Intensities are in scanner units.

    ``schema.py`` has each field's key and valid range in a data-set file.
    """

    # The background RNA of every sample.
    median_pm: float = 0.392
    abundance_sd: float = 1.68
    absent_fraction: float = 0.3
    tissue_correlation: float = 0.7
    # The µg of a dilution series that load an array as much as a Latin square's RNA does.
    usual_amount: float = 10.0
    # Between replicates, for a typical transcript: labelling and biological variation.
    sample_sd: float = 0.0637

    # Specific binding. A typical probe is half saturated at half_saturation pM.
    half_saturation: float = 435.0
    specific_stacking: float = 0.448
    transcript_sd: float = 1.06
    probe_sd: float = 0.636
    mismatch_penalty: float = 1.36
    mismatch_sd: float = 0.471
    # The odds that a typical duplex is lost in the wash, and how fast they fall with its strength.
    loss_odds: float = 2.56
    washing: float = 0.633
    dead_fraction: float = 0.02

    # Non-specific binding: the fraction of a typical probe's strands that it occupies.
    nonspecific: float = 0.00103
    nonspecific_stacking: float = 1.2
    nonspecific_pair_sd: float = 0.845
    nonspecific_cell_sd: float = 0.31
    cross_fraction: float = 0.05

    # The scanner.
    capacity: float = 48200.0
    optical: float = 86.1
    ceiling: float = 46000.0
    cell_sd: float = 0.062
    # The variance of photon noise, per unit of intensity.
    shot_noise: float = 0.0658

    # Differences between wafers, and between arrays.
    wafer_cell_sd: float = 0.0509
    wafer_pair_sd: float = 0.0808
    pair_sd: float = 0.0153
    gain_sd: float = 0.0955
    optical_sd: float = 0.122
    stringency_sd: float = 0.0354
    gradient_sd: float = 0.0572
    # The mean count per array.
    blemishes: float = 2.0
    outlier_fraction: float = 0.001
