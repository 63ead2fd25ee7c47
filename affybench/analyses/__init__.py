"""Analyses that score no method: array quality, LAD, matrix preparation and two-colour tests."""
