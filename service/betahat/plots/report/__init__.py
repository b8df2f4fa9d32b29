"""A version's report as one page, which holds everything that it shows and runs nothing."""
