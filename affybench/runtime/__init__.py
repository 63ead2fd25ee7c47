"""Execution: configuration, executors, workspaces, the cache, JIT compilation and output paths."""
