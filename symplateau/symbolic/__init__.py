"""The model, the charts, expectations and each derivation, in SymPy."""
