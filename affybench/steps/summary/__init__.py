"""Steps that summarise probe sets, and the PM corrections that belong to them."""
