"""One expression, printed for NumPy, mpmath or Numba, and as a page of derivations/."""
