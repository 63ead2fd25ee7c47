"""Tables: one model, its formats, and the builders that fill it from results."""
