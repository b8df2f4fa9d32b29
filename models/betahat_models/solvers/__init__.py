"""The objective, and the methods that minimise it. `choice` has the rule that picks one."""
