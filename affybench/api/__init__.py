"""The public verbs, and the glue that they share. It holds no statistics."""
