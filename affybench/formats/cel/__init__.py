"""Readers of CEL files, which hold the intensities of one array."""
