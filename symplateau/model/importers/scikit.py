"""scikit-learn's MLPRegressor and MLPClassifier."""

import math
import sys
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.model import Data, Network, Problem
from symplateau.validation import Array

_LOSSES = {
    "identity": "squared",
    "exp": "poisson",
    "logistic": "binary_cross_entropy",
    "softmax": "softmax_cross_entropy",
}
_AUTO_BATCH = 200


def from_sklearn(mlp: Any, X: Any, y: Any, sample_weight: Any = None) -> tuple[Problem, Array]:
    """The objective that a fitted MLP descends on (X, y), its penalty included, and its weights as θ."""
    network = _network(mlp)
    _check_columns(mlp, X)
    targets = _encoded(mlp, y) if hasattr(mlp, "classes_") else y
    data = Data(_dense(X), targets, sample_weight)
    mean_weight = 1.0 if sample_weight is None else np.mean(np.asarray(sample_weight, float))
    strength = mlp.alpha / (_batch_size(mlp, len(data)) * mean_weight)
    penalty = np.full(network.size, strength)
    for matrix in network.unpack(penalty):
        matrix[:, 0] = 0
    theta = network.pack([np.c_[b, w.T] for b, w in zip(mlp.intercepts_, mlp.coefs_, strict=True)])
    problem = Problem(network, data, _LOSSES[mlp.out_activation_], penalty=penalty)
    return problem, validation.real_array(theta, "the model's weights")


def to_sklearn(mlp: Any, theta: Any) -> Any:
    """Write θ into `mlp` and return it. Go on with `warm_start=True` or `partial_fit`."""
    network = _network(mlp)
    matrices = network.unpack(validation.vector(theta, network.size, "theta"))
    dtype = mlp.coefs_[0].dtype
    if max(np.abs(matrix).max() for matrix in matrices) > np.finfo(dtype).max:
        raise InputError(f"`theta` is too large for the model's {dtype}.")
    mlp.coefs_ = [np.array(matrix[:, 1:].T, dtype, order="C") for matrix in matrices]
    mlp.intercepts_ = [np.array(matrix[:, 0], dtype) for matrix in matrices]
    _forget_the_stall(mlp)
    return mlp


def _forget_the_stall(mlp: Any) -> None:
    """Otherwise the next `fit` stops after one epoch, or goes back to the weights it had."""
    vars(mlp).pop("_optimizer", None)
    mlp._best_coefs = [weights.copy() for weights in mlp.coefs_]
    mlp._best_intercepts = [biases.copy() for biases in mlp.intercepts_]
    mlp._no_improvement_count = 0
    for name, worst in (("best_loss_", math.inf), ("best_validation_score_", -math.inf)):
        if getattr(mlp, name, None) is not None:
            setattr(mlp, name, worst)


def _network(mlp: Any) -> Network:
    library = sys.modules.get("sklearn.neural_network")  # whoever has such a model has loaded it
    if library is None or not isinstance(mlp, library.MLPRegressor | library.MLPClassifier):
        raise InputError(
            f"`mlp` must be an MLPRegressor or an MLPClassifier, not a {type(mlp).__name__}. For a "
            "Pipeline, pass `pipeline[-1]` and `pipeline[:-1].transform(X)`."
        )
    if not hasattr(mlp, "coefs_"):
        raise InputError("`mlp` has no weights yet; call its `fit` first.")
    return Network([len(mlp.coefs_[0]), *map(len, mlp.intercepts_)], mlp.activation)


def _check_columns(mlp: Any, X: Any) -> None:
    fitted, given = (list(getattr(*source, ())) for source in ((mlp, "feature_names_in_"), (X, "columns")))
    if fitted and given and fitted != given:
        raise InputError(f"`X` has the columns {given}, but the model was fitted on {fitted}.")


def _dense(table: Any) -> Any:
    return table.toarray() if hasattr(table, "toarray") else table


def _encoded(mlp: Any, y: Any) -> Any:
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


def _batch_size(mlp: Any, samples: int) -> int:
    """What scikit-learn divides `alpha` by."""
    if mlp.solver == "lbfgs":
        return samples
    if mlp.early_stopping:
        samples = max(1, samples - math.ceil(mlp.validation_fraction * samples))
    return min(samples, _AUTO_BATCH if mlp.batch_size == "auto" else mlp.batch_size)
