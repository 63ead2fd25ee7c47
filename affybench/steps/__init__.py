"""The built-in steps: numerical functions on arrays, with no I/O. See ``contract``."""
