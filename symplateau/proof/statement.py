"""A proof's theorem, hypotheses and enclosures, as text and as LaTeX."""

import re
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.model import Problem
from symplateau.model.data import GaussianData

_MOST_ENTRIES = 50  # of a matrix that is printed
_WIDTH = 100
_IN_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$", "|": "$|$"},
        **{"θ": r"$\theta$", "λ": r"$\lambda$"},
    }
)


@dataclass(frozen=True)
class Statement:
    """Sentences, and named balls or matrices of them, to be shown with `digits` digits."""

    theorem: list[str]
    hypotheses: list[str]
    enclosures: dict[str, Any]
    digits: int

    def text(self) -> str:
        lines = ["Theorem", *map(_indented, self.theorem), "Hypotheses", *map(_indented, self.hypotheses)]
        lines.append("Enclosures")
        for name, entries, left_out in self._entries():
            lines += [f"  {name}{f'[{index}]' if index else ''} in {ball}" for index, ball in entries]
            lines += [f"  and {left_out} more entries of {name}"] * bool(left_out)
        return "\n".join(lines)

    def latex(self) -> str:
        rows = []
        for name, entries, left_out in self._entries():
            symbol = r"\theta" if name == "θ" else name
            rows += [
                rf"{symbol}{f'_{{{index}}}' * bool(index)} &\in {_ball_in_latex(ball)}"
                for index, ball in entries
            ]
            rows += [rf"&\text{{and {left_out} more entries of }} {symbol}"] * bool(left_out)
        theorem, given = (" ".join(part).translate(_IN_LATEX) for part in (self.theorem, self.hypotheses))
        table = "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}"
        return f"\\textbf{{Theorem.}} {theorem}\n\n\\textbf{{Hypotheses.}} {given}\n{table}"

    def _entries(self) -> list[tuple[str, list[tuple[str, str]], int]]:
        """Each name, the index and the text of its first entries, and the number of the others."""
        shown = []
        for name, value in self.enclosures.items():
            balls = np.array(value.tolist() if hasattr(value, "tolist") else value, object).squeeze()
            entries = [
                (", ".join(map(str, index)), ball.str(self.digits))  # python-flint rounds outwards
                for index, ball in list(np.ndenumerate(balls))[:_MOST_ENTRIES]
            ]
            shown.append((name, entries, balls.size - len(entries)))
        return shown


def _indented(sentence: str) -> str:
    return textwrap.fill(sentence, _WIDTH, initial_indent="  ", subsequent_indent="    ")


def _ball_in_latex(text: str) -> str:
    return re.sub(r"e\+?(-?\d+)", r" \\cdot 10^{\1}", text).replace("+/-", r"\pm")


def hypotheses(problem: Problem) -> list[str]:
    """What the loss L is, exactly."""
    network, data = problem.network, problem.data
    factor = f", times {problem.scale!r}" * (problem.scale != 1)
    loss = problem.loss_function
    sentences = [f"L is the mean loss of {network!r}{factor}."]
    if loss.separable:
        sentences.append(f"Each output y with the target t adds {loss.expression} to the loss.")
    else:
        sentences.append("The loss is the cross-entropy of the outputs' softmax.")
    if isinstance(data, GaussianData):
        covariance = np.array2string(data.cov, separator=", ", floatmode="unique", threshold=16)
        noise = f", plus normal noise of deviation {data.noise!r}" * bool(data.noise)
        sentences.append(
            f"The mean is the exact expectation over centered normal inputs with covariance {covariance}. "
            f"The targets are {data.distribution.teacher}{noise}."
        )
    else:
        sentences.append(f"The mean is over {len(data)} samples, by their weights.")
    sentences.append("Every float in the data stands for its exact binary value.")
    if problem.penalized:
        sentences.append("To that, L adds half of each parameter's square times its penalty.")
    if frozen := int(problem.frozen.sum()):
        sentences.append(f"The {frozen} frozen parameters are constants.")
    if not loss.separable:
        sentences.append(
            "The last class has the probability that the others leave. Its weights are held wherever a "
            "common shift of all classes does not change L."
        )
    return sentences
