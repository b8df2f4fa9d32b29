"""One file for each part of the console. A page takes a `Visit` and the parts of its address."""
