"""From features to the columns of a design matrix, and from those to scores.

A kind of term is one file that subclasses `term.Term`, and one row in `registry.KINDS`.
"""
