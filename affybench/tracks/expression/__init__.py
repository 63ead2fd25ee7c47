"""The expression track: Affymetrix measures, scored on spike-in, dilution and replicate designs."""
