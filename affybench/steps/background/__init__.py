"""Background correction steps."""
