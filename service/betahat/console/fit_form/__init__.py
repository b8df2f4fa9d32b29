"""The form of a fit: its `options`' controls, what it says of the `columns`, and its `fields` to options and back.

A field names a column or a level by its index, since a browser would change the line ends in its text.
"""
