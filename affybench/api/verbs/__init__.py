"""The public functions. Each module imports lazily, so the command line can read them all."""
