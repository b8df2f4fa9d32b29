"""Figures, as SVG, and the report that holds them.

Matplotlib is slow to import, so import only `catalogue`, `options` and `subject` until there is something to draw.
"""
