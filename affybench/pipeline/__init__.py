"""Recipes, the step executor, blinding and saved fits."""
