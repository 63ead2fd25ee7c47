"""Steps that normalise or transform probe intensities."""
