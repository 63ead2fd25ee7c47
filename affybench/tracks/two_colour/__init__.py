"""Two-colour slides: reading, normalisation, differential expression and the benchmark."""
