"""One file a method. `choice` has the rule that picks one."""
