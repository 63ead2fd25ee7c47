"""Readers of chip layouts and probe sequences: CDF, PGF and Bioconductor packages."""
