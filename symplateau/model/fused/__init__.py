"""The compiled pass: backpropagation traced for one network, for sums over samples and for descent.

`plan` and `calls` are what the rest of the package uses, and load nothing heavy. The other modules run at
compile time only.
"""
