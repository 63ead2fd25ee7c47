"""The task protocols, the cache keys and the scoring loop."""
