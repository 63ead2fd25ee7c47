"""Users' steps, functions and commands."""
