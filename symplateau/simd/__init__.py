"""Everything that knows of LLVM: lanes, elementary functions, tiles, and the cache of machine code."""
