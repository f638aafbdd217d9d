"""The five highest eigenvalues of a small CNN's Hessian, to 1e-4, beside curvlinops and PyHessian.

Needs `pip install torch curvlinops-for-pytorch pyhessian`. All three compute in float32. Each gets the
loosest tolerance of a ladder that reaches the accuracy, and its time includes its setup.
"""

import argparse
import warnings

import numpy as np
import torch
from curvlinops import HessianLinearOperator
from pyhessian import hessian
from scipy.sparse.linalg import eigsh
from sklearn.datasets import load_digits
from timing import duration, header, measure, row
from torch import nn

import symplateau as spl

COUNT, ACCURACY = 5, 1e-4
TOLERANCES = 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7
LOSS = nn.CrossEntropyLoss()


def trained(samples):
    """Two convolutions with ReLU and pooling, on the digits enlarged to 28 × 28."""
    images, labels = load_digits(return_X_y=True)
    X = torch.tensor(images[:samples] / 16, dtype=torch.float32).reshape(-1, 1, 8, 8)
    X, y = nn.functional.interpolate(X, 28, mode="bilinear"), torch.tensor(labels[:samples])
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for rows in torch.randint(samples, (40, 32)):
        optimizer.zero_grad()
        LOSS(model(X[rows]), y[rows]).backward()
        optimizer.step()
    return model.eval(), X, y


def our_operator(model, X, y):
    objective, theta = spl.from_torch(model, X, y, LOSS)
    return objective.hessian_operator(theta)


def their_operator(model, X, y):
    parameters = list(model.parameters())
    return HessianLinearOperator(model, LOSS, parameters, [(X, y)], check_deterministic=False).to_scipy()


def ours(case, tolerance, confirm=False):
    options = {"which": "highest", "tolerance": tolerance, "confirm": confirm, "progress": False}
    return spl.extreme_eigenpairs(our_operator(*case), COUNT, **options).highest


def curvlinops(case, tolerance):
    operator = their_operator(*case)
    start = np.random.default_rng(0).normal(size=operator.shape[0]).astype(np.float32)
    return eigsh(operator, COUNT, which="LA", tol=tolerance, v0=start)[0]


def pyhessian(case, tolerance):
    torch.manual_seed(0)
    case[0].zero_grad()
    return hessian(case[0], LOSS, data=case[1:], cuda=False).eigenvalues(1_000, tolerance, COUNT)[0]


def kept_graph(model, X, y):
    """PyHessian's product: autograd twice, with the gradient's graph kept."""
    parameters = list(model.parameters())
    gradient = nn.utils.parameters_to_vector(
        torch.autograd.grad(LOSS(model(X), y), parameters, create_graph=True)
    )
    return lambda x: nn.utils.parameters_to_vector(
        [
            part.contiguous()
            for part in torch.autograd.grad(gradient, parameters, torch.from_numpy(x), retain_graph=True)
        ]
    ).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=256)
    case = trained(parser.parse_args().samples)
    warnings.filterwarnings("ignore", "Using backward")

    operator = our_operator(*case)
    x = np.random.default_rng(0).normal(size=operator.size).astype(np.float32)
    products = {
        "symplateau": operator.dot,
        "curvlinops": their_operator(*case).dot,
        "kept graph": kept_graph(*case),
    }
    expected = products["kept graph"](x)
    header("One product", "First", "Later", "Difference")
    for name, multiply in products.items():
        first, later, image = measure(lambda multiply=multiply: multiply(x))
        row(
            name,
            duration(first),
            duration(later),
            f"{np.abs(image - expected).max() / np.abs(expected).max():.0e}",
        )

    reference = np.sort(curvlinops(case, 1e-6))
    methods = {
        "symplateau": ours,
        "symplateau, confirming that none was missed": lambda *given: ours(*given, confirm=True),
        "curvlinops with eigsh": curvlinops,
        "PyHessian": pyhessian,
    }
    header("Five eigenvalues", "Tolerance", "Time", "Relative error")
    for name, method in methods.items():
        for tolerance in TOLERANCES:
            values = method(case, tolerance)
            if (error := np.abs(np.sort(values) / reference - 1).max()) <= ACCURACY:
                break
        seconds = measure(lambda method=method, tolerance=tolerance: method(case, tolerance), seconds=5)[1]
        row(name, f"{tolerance:.0e}", duration(seconds), f"{error:.0e}")


if __name__ == "__main__":
    main()
