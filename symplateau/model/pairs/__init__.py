"""The squared loss of one hidden layer on Gaussian inputs, from integrals over pairs of units.

See derivations/pairs.md.
"""
