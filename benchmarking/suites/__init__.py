"""One module per suite. Each has `run(repeats)`, which yields figures, and its method as its docstring."""
