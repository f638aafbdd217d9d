"""One module for each target, found by its file. Each names its `Backend` class `BACKEND`."""
