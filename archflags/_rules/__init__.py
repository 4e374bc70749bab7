"""The rules, as pure functions of values: nothing here reads a file, a variable or a GPU."""
