"""Render stored results as ``charts``, ``tables``, ``pages`` and ``text``.

The modules at this level hold the formatting and the sentences that those packages have in common.
"""
