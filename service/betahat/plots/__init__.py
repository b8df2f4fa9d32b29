"""Figures, as SVG. Matplotlib is slow to import, so import these modules only to draw."""
