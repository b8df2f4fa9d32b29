"""Grids of cells as people lay them out, with titles above the table and totals below it."""
