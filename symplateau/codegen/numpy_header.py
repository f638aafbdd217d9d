"""The helpers that NumPy kernels call. A written file holds them, so that it needs only NumPy."""

SOURCE = '''_BLOCK = 8192  # points, whose intermediate results stay in the processor's second cache
_MANY = 4 * _BLOCK  # fewer do not repay the copy of each block's results
_LONG = 100  # points in a loop that outweigh NumPy's cost of starting it


def _vectors(x: Any) -> Any:
    """A block of vectors lies entry by entry in memory, so that NumPy's inner loops run over the batch."""
    x = np.array(x, dtype=float, copy=None, ndmin=1)
    is_block = _LONG * x.shape[-1] < x.size <= _MANY * x.shape[-1] and x.strides[-1] == x.itemsize
    return np.asfortranarray(x) if is_block else x


def _times(matrix: Any, x: Any) -> Any:
    if matrix.ndim == 2 and x.ndim <= 2:
        return matrix.dot(x.T).T
    return np.einsum("...ij,...j->...i", matrix, x)


def _dot(x: Any, y: Any) -> Any:
    return np.vecdot(x, y) if x.size + y.size < _LONG * x.shape[-1] else np.einsum("...i,...i->...", x, y)


def _reflected(erfc: Any, x: Any) -> Any:
    """erfc(x). On many numbers of one sign, SciPy's mispredicts fewer branches."""
    return erfc(x) if x.size < _BLOCK // 4 else np.copysign(erfc(np.abs(x)), x) + 2.0 * np.signbit(x)


def _spread(x: Any, shape: Any) -> Any:
    return x if x.shape == shape else x + np.zeros(shape)


def _room(parts: Any, axis: int, length: int) -> Any:
    """Arrays like these, with a longer axis. As one block, their pages are reused from call to call."""
    shapes = [(*x.shape[:axis], length, *x.shape[axis + 1 :]) for x in parts]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    pieces = zip(np.split(np.empty(ends[-1]), ends[:-1]), shapes, parts, strict=True)
    return [piece.reshape(shape, order="F" if np.isfortran(x) else "C") for piece, shape, x in pieces]


def _in_blocks(kernel: Any, ranks: Any, *arguments: Any) -> Any:
    """The kernel's results, block by block along the outermost axis of the largest batch."""
    batches = [x[(..., *[0] * rank)] for x, rank in zip(arguments, ranks, strict=True)]
    ndim = len(np.broadcast_shapes(*map(np.shape, batches)))  # blocks can match where the wholes do not
    largest = max(batches, key=np.size)
    axis = max(range(-largest.ndim, 0), key=lambda k: (largest.shape[k] > 1, abs(largest.strides[k])))
    length, results = largest.shape[axis], []  # type: ignore[var-annotated]
    step, before = max(1, _BLOCK * length // largest.size), ndim + axis
    for start in range(0, length, step):
        block, whole = slice(start, start + step), slice(None)
        found = kernel(
            *(
                x[(*[whole] * (b.ndim + axis), block)] if b.ndim >= -axis and b.shape[axis] > 1 else x
                for x, b in zip(arguments, batches, strict=True)
            )
        )
        parts = found if isinstance(found, tuple) else (found,)
        results = results or _room(parts, before, length)
        for result, part in zip(results, parts, strict=True):
            result[(*[whole] * before, block)] = part
    return tuple(results) if isinstance(found, tuple) else results[0]'''
