"""A chart of two units with one output, applied point by point. This Python runs at compile time."""

from typing import Any

from symplateau.codegen.tensors import rank
from symplateau.simd.expressions import evaluate
from symplateau.simd.lanes import repeat, when
from symplateau.symbolic.charts import CHARTS, v_star, w_star

_SHORT = 16  # loops up to this length are written out


def trace_chart(given: Any, chart: str, direction: str, inputs: int, size: int) -> None:
    """Map rows of `size` parameters, whose vectors have `inputs` entries. `Coordinates` names the rest."""
    kernel = next(candidate for candidate in CHARTS if candidate.name == chart).kernel(direction)
    sources, targets, paired = given.places.at(0), given.places.at(1), 2 * inputs + 2

    def place(parts: Any, k: int, entry: Any) -> Any:
        """Where an entry of part k lies, if the parts follow one another."""
        return sum(inputs if rank(part) else 1 for part in parts[:k]) + (entry if rank(parts[k]) else 0)

    def store(address: Any, value: Any) -> None:
        out[targets[address]] = value
        with when(value * 0 != 0):  # an argument that is not finite spoils some result too
            given.failed.memory[0] = 1

    for point in repeat(given.last - given.first):
        row, out = (array.memory.at((given.first + point) * size) for array in (given.points, given.out))
        pair = {s: row[sources[place(kernel.arguments, k, 0)]] for k, s in enumerate(kernel.arguments[:4])}
        values = pair | {v_star: given.base.memory[inputs]}
        for i in repeat(inputs, _SHORT):
            values[w_star] = given.base.memory[i]
            values |= {s: row[sources[place([*pair], k, i)]] for k, s in enumerate(pair) if rank(s)}
            values |= {name: evaluate([step], values)[0] for name, step in kernel.steps}
            for k, result in enumerate(evaluate(kernel.outputs, values)):
                if rank(kernel.outputs[k]) or not isinstance(i, int) or not i:
                    store(place(kernel.outputs, k, i), result)
        for other in repeat(size - paired, _SHORT):
            store(paired + other, row[sources[paired + other]])
