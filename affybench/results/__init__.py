"""Stored results and baselines, the overall score, ranking, the verdict and the gate."""
