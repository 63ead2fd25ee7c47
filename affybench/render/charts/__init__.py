"""Charts: one specification and two back ends.

``dataset``, ``quality`` and the pages build a ``specification.Chart`` from results, in
data coordinates. ``svg_backend`` renders it for a page, and ``matplotlib_backend`` for a paper.
Limits, ticks, legend entries and label positions are computed outside the back ends, so that a
change to any of them reaches every chart in both.
"""
