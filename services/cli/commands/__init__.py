"""One module for each command. Its `command` function is found by the module's name."""
