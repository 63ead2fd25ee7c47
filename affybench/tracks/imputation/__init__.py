"""Missing-value imputers as scikit-learn transformers, and their benchmark."""
