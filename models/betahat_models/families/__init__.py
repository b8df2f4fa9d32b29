"""What is particular to each kind of outcome: its link, its loss and its likelihood."""
