import numpy as np
import pytest

import symplateau as spl

torch = pytest.importorskip("torch")
nn = torch.nn

torch.manual_seed(0)
X = torch.randn(30, 4, dtype=torch.float64)
REAL, LABELS = torch.randn(30, 3, dtype=torch.float64), torch.arange(30) % 3
BY_CLASS = torch.tensor([1.0, 2, 5], dtype=torch.float64)


def model(*last, activation=None):
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(4, 5), activation or nn.Tanh(), nn.Linear(5, 3), *last).double()


def assert_same_step(module, y, loss, inputs=X, optimizer=None):
    """The loss is PyTorch's, and so is a step of rate 1."""
    problem, theta = spl.from_torch(module, inputs, y, loss, optimizer=optimizer)
    assert type(problem) is spl.Problem
    value = loss(module(inputs), y)
    assert problem.loss(theta) - problem.penalty * theta @ theta / 2 == pytest.approx(value.item(), rel=1e-9)
    value.backward()
    (optimizer or torch.optim.SGD(module.parameters(), lr=1)).step()
    after = spl.from_torch(module, inputs, y, loss)[1]
    np.testing.assert_allclose(theta - after, problem.gradient(theta), atol=1e-9)


@pytest.mark.parametrize(
    "activation",
    [
        *(nn.Tanh(), nn.Sigmoid(), nn.ReLU(), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.GELU(), nn.GELU("tanh")),
        *(nn.SiLU(), nn.Mish(), nn.Softplus(), nn.Softplus(2), nn.Softsign(), nn.Identity()),
        *(nn.SELU(), nn.ReLU6(), nn.Hardtanh(-0.5, 0.3)),
    ],
    ids=repr,
)
def test_activations(activation):
    assert_same_step(model(activation=activation), REAL, nn.MSELoss())


@pytest.mark.parametrize(
    ("last", "y", "loss"),
    [
        ([], REAL, nn.MSELoss(reduction="sum")),
        ([], REAL, nn.functional.mse_loss),
        ([nn.Sigmoid()], REAL, nn.MSELoss()),
        ([], (REAL > 0).double(), nn.BCEWithLogitsLoss()),
        ([nn.Sigmoid()], REAL.sigmoid(), nn.BCELoss()),
        ([], REAL.exp(), nn.PoissonNLLLoss()),
        ([], LABELS, nn.functional.cross_entropy),
        ([], LABELS, nn.CrossEntropyLoss(BY_CLASS, ignore_index=1, label_smoothing=0.1)),
        ([], REAL.softmax(1), nn.CrossEntropyLoss(BY_CLASS, reduction="sum")),
        ([], REAL.softmax(1), nn.CrossEntropyLoss(BY_CLASS)),
        ([nn.LogSoftmax(1)], LABELS, nn.NLLLoss(BY_CLASS, reduction="sum")),
    ],
)
def test_losses(last, y, loss):
    assert_same_step(model(*last), y, loss)


def test_nested_layers_and_weight_decay():
    inner = nn.Sequential(nn.Linear(4, 5, bias=False), nn.GELU())
    module = nn.Sequential(nn.Flatten(), inner, nn.Linear(5, 2), nn.Linear(2, 3)).double()
    groups = [{"params": module[:3].parameters(), "weight_decay": 0.3}, {"params": module[3].parameters()}]
    assert_same_step(module, REAL, nn.MSELoss(), X.reshape(30, 2, 2), torch.optim.SGD(groups, lr=1))
    assert (spl.from_torch(module, X, REAL, weight_decay=0.1)[0].penalty == 0.1).all()


def test_write_back_to_float32():
    module = model().float()
    problem, _ = spl.from_torch(module, X.numpy(), LABELS.tolist(), "cross_entropy")
    theta, weight = problem.network.initialize(), module[0].weight
    assert spl.to_torch(module, theta)[0].weight is weight and weight.dtype == torch.float32
    np.testing.assert_allclose(module(X.float()).detach(), problem.network.predict(theta, X), atol=1e-6)


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        ("module", {}, "torch.nn.Module"),
        (nn.Tanh(), {}, "no parameters"),
        (nn.LazyLinear(3), {}, "lazy"),
        (nn.Linear(5, 3), {}, "fails.*shapes"),
        (model().requires_grad_(False), {}, "frozen"),
        (model(), {"y": REAL[:7]}, "30 rows.*7"),
        (model(), {"y": None}, "`y` is missing"),
        (model(), {"X": X * np.nan}, "NaN"),
        (model(), {"y": LABELS + 1, "loss": "cross_entropy"}, "out of bounds"),
        (model(), {"loss": nn.MSELoss(reduction="none")}, "one number"),
        (model(nn.Softmax(1)), {"loss": "squared"}, "plain perceptron"),
        (model(), {"optimizer": torch.optim.AdamW(model().parameters())}, "trains none"),
        (model(), {"weight_decay": -1}, "weight_decay.*non-negative"),
        (model().to("meta"), {}, "meta device"),
    ],
)
def test_refusals_name_the_cause(module, options, message):
    with pytest.raises(spl.InputError, match=message):
        spl.from_torch(module, **{"X": X, "y": REAL} | options)


@pytest.mark.parametrize("last", [[], [nn.ReLU()]])
@pytest.mark.parametrize("activation", [nn.ReLU(), nn.LeakyReLU(0.1), nn.ELU(0.5)], ids=repr)
def test_a_kink_has_the_hessian_of_autograd(activation, last):
    module = model(*last, activation=activation)
    problem, theta = spl.from_torch(module, X, REAL)
    general, _ = spl.from_torch(module, X, REAL, lambda out, y: ((out - y) ** 2).mean())
    assert type(problem) is spl.Problem and type(general) is not spl.Problem and not problem.smooth
    expected = general.hessian(theta)
    np.testing.assert_allclose(problem.hessian(theta), expected, atol=1e-12)
    np.testing.assert_allclose(problem.hessian_operator(theta) @ theta, expected @ theta, atol=1e-12)
    np.testing.assert_allclose(problem.hessian_diagonal(theta).value, np.diag(expected), atol=1e-12)


def test_a_subclass_with_dropout_and_frozen_weights_is_a_perceptron_too():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.dropout, self.last = nn.Linear(4, 5), nn.Dropout(), nn.Linear(5, 1)

        def forward(self, x):
            return self.last(self.dropout(self.first(x).relu_()))

    module = Net()
    module.first.bias.requires_grad_(False)
    problem, _ = spl.from_torch(module, X, REAL[:, 0], lambda out, y: nn.MSELoss()(out.squeeze(), y))
    assert problem.network.sizes == (4, 5, 1) and np.flatnonzero(problem.frozen).tolist() == [
        0,
        5,
        10,
        15,
        20,
    ]


def test_the_losses_of_a_problem_and_data_as_users_hold_them():
    problem, theta = spl.from_torch(model(), X, REAL, "squared")
    assert problem.loss(theta) == pytest.approx(((model()(X) - REAL) ** 2).sum(1).mean().item() / 2)
    problem, _ = spl.from_torch(nn.Linear(1, 1), [1, 2, 3], [2, 4, 6])
    assert problem.loss([0, 2]) == 0


def test_awkward_tensors():
    expected = spl.from_torch(model(), X, REAL)[0].data.inputs
    for inputs in (X.to_sparse(), list(X.clone().requires_grad_())):
        np.testing.assert_array_equal(spl.from_torch(model(), inputs, REAL)[0].data.inputs, expected)
    for inputs in (X * 1j, 1.0):
        with pytest.raises(spl.InputError):
            spl.from_torch(nn.Sequential(nn.Flatten(), model()), inputs, REAL)


def test_weights_that_would_overflow_are_not_written():
    module = model().float()
    before = spl.from_torch(module, X, REAL)[1]
    with pytest.raises(spl.InputError, match="too large"):
        spl.to_torch(module, np.r_[2 * before[:-1], 1e300])
    np.testing.assert_array_equal(spl.from_torch(module, X, REAL)[1], before)
