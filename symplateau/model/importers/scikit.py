"""Import scikit-learn's MLPRegressor or MLPClassifier, alone or at the end of a Pipeline."""

import copy
import functools
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.model.data import Data
from symplateau.model.importers.batch_weights import epoch_weights
from symplateau.model.importers.kinks import imported_activation
from symplateau.model.network import Network
from symplateau.model.problem import Problem
from symplateau.model.training import Evaluate, Optimizer, ProblemTraining
from symplateau.validation import Array

_LOSSES = {
    "identity": "squared",
    "exp": "poisson",
    "logistic": "binary_cross_entropy",
    "softmax": "softmax_cross_entropy",
}
_AUTO_BATCH = 200
_LBFGS_RUN = 200  # iterations that are taken at a time: those of one `fit` by default


def from_sklearn(mlp: Any, X: Any, y: Any, sample_weight: Any = None) -> tuple[Problem, Array]:
    """The objective that a fitted multilayer perceptron descends, and its weights as θ.

    Parameters
    ----------
    mlp : MLPRegressor, MLPClassifier or Pipeline
        A Pipeline must end in one of the two. Its other steps transform `X`, and are held fixed.
    X, y, sample_weight : array_like
        As for `fit`.

    Returns
    -------
    problem : Problem
        Its gradient is the mean of the library's over an epoch, with the penalty.
    theta : ndarray
        In float64. It holds NaN where the model does.
    """
    transformers, mlp = _steps(mlp)
    # A later `fit` changes the transformers in place, but gives the perceptron new labels and names.
    network, mlp = _network(mlp), copy.copy(mlp)
    encode = functools.partial(_encoded, copy.deepcopy(transformers), mlp)
    data = encode(X, y, sample_weight)
    sizes = _batch_sizes(mlp, len(data))
    total = len(data) * (1.0 if sample_weight is None else np.mean(np.asarray(sample_weight, float)))
    weights, strength = epoch_weights(total * data.weights, sizes, mlp.shuffle or sum(sizes) < len(data))
    penalty = np.full(network.size, mlp.alpha * strength)
    for matrix in network.unpack(penalty):
        matrix[:, 0] = 0
    data = Data(data.inputs, data.targets, weights)
    problem = Problem(network, data, _LOSSES[mlp.out_activation_], penalty=penalty)
    rate = math.nan if mlp.solver == "lbfgs" else mlp.learning_rate_init
    optimizer = ScikitOptimizer(mlp.solver, rate, sizes[0] if len(sizes) > 1 else None, vars(mlp))
    vars(problem)["training"] = ProblemTraining(problem, optimizer, encode=encode)
    matrices = [np.c_[b, w.T] for b, w in zip(mlp.intercepts_, mlp.coefs_, strict=True)]
    return problem, network.pack(matrices).astype(float)


def to_sklearn(mlp: Any, theta: Any) -> Any:
    """Write θ into a model, so that its next `fit` or `partial_fit` goes on from there.

    This sets `warm_start=True`, and clears the optimizer's state and its count of epochs without progress.

    Parameters
    ----------
    mlp : MLPRegressor, MLPClassifier or Pipeline
    theta : array_like

    Returns
    -------
    The same model.
    """
    model, mlp = mlp, _steps(mlp)[1]
    network = _network(mlp)
    matrices = network.unpack(validation.vector(theta, network.size, "theta"))
    dtype = mlp.coefs_[0].dtype
    if max(np.abs(matrix).max() for matrix in matrices) > np.finfo(dtype).max:
        raise InputError(f"`theta` is too large for the model's {dtype}.")
    mlp.coefs_ = [np.array(matrix[:, 1:].T, dtype, order="C") for matrix in matrices]
    mlp.intercepts_ = [np.array(matrix[:, 0], dtype) for matrix in matrices]
    mlp.warm_start = True
    _forget_the_stall(mlp)
    return model


@dataclass(frozen=True, eq=False)
class ScikitOptimizer(Optimizer):
    """The solver of a model with these `options`. Like every `fit`, it starts without momenta."""

    options: dict[str, Any]

    def steps(
        self, theta: Array, batches: Iterator[Evaluate], rate_factor: float, resume: bool
    ) -> Iterator[Array]:
        from scipy.optimize import minimize
        from sklearn.neural_network import _stochastic_optimizers as library

        point, options, rate = np.array(theta, float), self.options, rate_factor * self.rate
        while self.name == "lbfgs":
            path: list[Array] = []
            limits = {"maxiter": _LBFGS_RUN, "gtol": options["tol"]}
            minimize(next(batches), point, jac=True, method="L-BFGS-B", options=limits, callback=path.append)
            yield from path
            if len(path) < _LBFGS_RUN:
                yield from itertools.repeat(path[-1] if path else point)
            point = path[-1]
        if self.name == "adam":
            solver = library.AdamOptimizer(
                [point], rate, options["beta_1"], options["beta_2"], options["epsilon"]
            )
        else:
            solver = library.SGDOptimizer(
                [point], rate, "constant", options["momentum"], options["nesterovs_momentum"]
            )
        for evaluate in batches:
            with np.errstate(all="ignore"):
                solver.update_params([point], [evaluate(point)[1]])
            yield point.copy()


def _forget_the_stall(mlp: Any) -> None:
    """Otherwise the next `fit` stops after one epoch, or goes back to the weights it had."""
    vars(mlp).pop("_optimizer", None)
    mlp._best_coefs = [weights.copy() for weights in mlp.coefs_]
    mlp._best_intercepts = [biases.copy() for biases in mlp.intercepts_]
    mlp._no_improvement_count = 0
    for name, worst in (("best_loss_", math.inf), ("best_validation_score_", -math.inf)):
        if getattr(mlp, name, None) is not None:
            setattr(mlp, name, worst)


def _steps(model: Any) -> tuple[list[Any], Any]:
    """The transformers of a Pipeline, nested or not, and its last step."""
    pipelines, transformers = sys.modules.get("sklearn.pipeline"), []  # whoever has one has loaded it
    while pipelines is not None and isinstance(model, pipelines.Pipeline):
        *earlier, model = (step for _, step in model.steps)
        transformers += [step for step in earlier if step not in (None, "passthrough")]
    return transformers, model


def _network(mlp: Any) -> Network:
    library = sys.modules.get("sklearn.neural_network")
    if library is None or not isinstance(mlp, library.MLPRegressor | library.MLPClassifier):
        raise InputError(
            "`mlp` must be an MLPRegressor, an MLPClassifier or a Pipeline that ends in one, not in a "
            f"{type(mlp).__name__}. For a search, pass its `best_estimator_`."
        )
    if not hasattr(mlp, "coefs_"):
        raise InputError("`mlp` has no weights yet; call its `fit` first.")
    return Network([len(mlp.coefs_[0]), *map(len, mlp.intercepts_)], imported_activation(mlp.activation))


def _encoded(transformers: list[Any], mlp: Any, X: Any, y: Any, sample_weight: Any = None) -> Data:
    """The data as the perceptron gets them."""
    validation.aligned(X=X, y=y, sample_weight=sample_weight)
    for transformer in transformers:
        try:
            X = transformer.transform(X)
        except ValueError as error:
            raise InputError(f"The Pipeline's {type(transformer).__name__} refuses `X`: {error}") from error
    fitted, given = (list(getattr(*source, ())) for source in ((mlp, "feature_names_in_"), (X, "columns")))
    if fitted and given and fitted != given:
        raise InputError(f"`X` has the columns {given}, but the model was fitted on {fitted}.")
    inputs = validation.table(_dense(X), "X")
    return Data(inputs, _labels(mlp, y) if hasattr(mlp, "classes_") else y, sample_weight)


def _dense(table: Any) -> Any:
    return table.toarray() if hasattr(table, "toarray") else table


def _labels(mlp: Any, y: Any) -> Any:
    """The labels as the classifier's own binarizer codes them."""
    try:
        labels = np.asarray(_dense(y))
    except ValueError as error:
        raise InputError("`y` must have the same number of labels in every row.") from error
    if labels.ndim == 2 and labels.shape[1] > 1:
        return labels
    labels = labels.ravel()
    if unknown := set(labels.tolist()) - set(mlp.classes_.tolist()):
        raise InputError(f"`y` has labels that the model was not fitted on, such as {unknown.pop()!r}.")
    return mlp._label_binarizer.transform(labels) if len(labels) else labels


def _batch_sizes(mlp: Any, samples: int) -> list[int]:
    """The number of samples in each batch of an epoch."""
    if mlp.solver == "lbfgs":
        return [samples]
    if mlp.early_stopping:
        samples = max(1, samples - math.ceil(mlp.validation_fraction * samples))
    size = min(samples, _AUTO_BATCH if mlp.batch_size == "auto" else mlp.batch_size)
    return [min(size, samples - start) for start in range(0, samples, size)]
