"""Normal numbers by the ziggurat of Marsaglia and Tsang (2000). This Python runs at compile time.

It spends the random bits as NumPy does, so it gives NumPy's numbers to rounding. It is several times as
fast, because it sets the sign without a branch.
"""

from typing import Any

import mpmath

from symplateau.simd.lanes import REAL, WHOLE, Lanes, call, call_at, repeat_while, when
from symplateau.simd.memory import Memory

_LAYERS, _TAIL = 256, "3.6541528853610087963519472518"  # where the tail begins if that many layers close
_BITS = 52  # of a point's distance from the axis


def _tables() -> tuple[Memory, Memory, Memory]:
    """For layers of equal area: each one's width, the part of it under the curve, and the density there."""
    mp = mpmath.MPContext()
    mp.dps = 30
    edges = [mp.mpf(_TAIL)]
    area = edges[0] * mp.npdf(edges[0]) + mp.ncdf(-edges[0])
    for _ in range(_LAYERS - 2):
        edges.insert(0, mp.sqrt(-2 * mp.log((area / edges[0] + mp.npdf(edges[0])) / mp.npdf(0))))
    widths, inner = [area / mp.npdf(edges[-1]), *edges], [edges[-1], 0, *edges[:-1]]
    densities = [mp.npdf(x) / mp.npdf(0) for x in [0, *edges]]
    return Memory.of(widths), Memory.of(inner), Memory.of(densities)


def fill(given: Any) -> None:
    """Fill `out`, calling the function at the address `next_bits` with `state` for each 64 random bits."""

    def uniform() -> Lanes:
        return (call_at(given.next_bits, given.state) >> 11 & 2**53 - 1).to_real() * 2.0**-53

    def exponential() -> Lanes:
        return -Lanes(call("log1p", [(-uniform()).value]))

    (widths, inner, densities), tail = _tables(), float(_TAIL)
    count, searching, sign = (Memory.on_stack(1, kind=WHOLE) for _ in range(3))
    size, count[0] = Memory.on_stack(1), 0
    for _ in repeat_while(lambda: count[0] < given.out.shape[0]):
        bits, index = call_at(given.next_bits, given.state), count[0]
        layer, sign[0] = bits & _LAYERS - 1, bits >> 8
        size[0] = (bits >> 9 & 2**_BITS - 1).to_real() * 2.0**-_BITS * widths[layer]
        count[0] = index + 1
        with when(size[0] >= inner[layer]):
            with when(layer != 0, likely=True):
                height = (densities[layer - 1] - densities[layer]) * uniform() + densities[layer]
                with when(height >= Lanes(call("exp", [(size[0] * size[0] * -0.5).value]))):
                    count[0] = index  # above the curve: draw again
            with when(layer == 0):
                searching[0], sign[0] = 1, bits >> 17
                for _ in repeat_while(lambda: searching[0] != 0):
                    beyond = exponential() / tail
                    with when(exponential() * 2 > beyond * beyond):
                        size[0], searching[0] = beyond + tail, 0
        given.out.memory[index] = (size[0].view(WHOLE) ^ sign[0] << 63).view(REAL)
