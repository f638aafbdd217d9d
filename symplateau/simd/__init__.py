"""Everything that knows of LLVM: lanes, loops, elementary functions, threads, and the cache of machine code.

`jit.compiled` is the one way in. Only it loads llvmlite, and the rest only if the code is not yet on disk.
"""
