"""Any module, against its own loss and autograd."""

import copy
import itertools
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symplateau as spl
from symplateau.model.training import training_of

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
from torch.nn.utils import prune  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402

from symplateau.model.importers.autograd import importing, model, objective  # noqa: E402

torch.manual_seed(0)
X, REAL, LABELS = torch.randn(30, 16).double(), torch.randn(30, 3).double(), torch.arange(30) % 3


class Custom(nn.Module):
    def __init__(self, forward, *parts):
        super().__init__()
        self.function, self.parts = forward, nn.ModuleList(parts)

    def forward(self, *inputs, **named):
        return self.function(*inputs, *named.values(), *self.parts)


def perceptron(*last):
    return nn.Sequential(nn.Linear(16, 3), nn.Tanh(), nn.Linear(3, 3), *last).double()


def changed(change):
    module = perceptron()
    change(module)
    return module


class Called(nn.Sequential):
    def __call__(self, x):
        return 2 * super().__call__(x)


def convolutional():
    first = (
        nn.Unflatten(1, (1, 4, 4)),
        nn.Conv2d(1, 4, 2, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
    )
    second = nn.Conv2d(4, 2, 2, stride=2, groups=2), nn.ReLU(), nn.MaxPool2d(2), nn.SiLU(True), nn.Dropout()
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(2, 3))


def scripted(module):
    with warnings.catch_warnings(action="ignore"):  # it is deprecated
        return torch.jit.script(module)


def refuse_to_compile(graph, inputs):
    raise AssertionError("The importer must not spend the module's compilations.")


def checkpointed(x, a, b):
    return b(torch.utils.checkpoint.checkpoint(lambda x: a(x).relu().tanh(), x, use_reentrant=False))


def with_input_gradient(x, a, b):
    """Its Hessian needs third derivatives of the activation."""
    x = x.clone().requires_grad_()
    y = b(F.silu(a(x)))
    return y + torch.autograd.grad(y.sum(), x, create_graph=True)[0][:, :3]


MODULES = {
    "input gradient": lambda: Custom(with_input_gradient, nn.Linear(16, 2), nn.Linear(2, 3)),
    "smooth": lambda: perceptron(
        nn.LayerNorm(3), nn.Mish(), nn.Softplus(2), nn.SiLU(), nn.GELU("tanh"), nn.Sigmoid()
    ),
    "hook": lambda: changed(lambda m: m[0].register_forward_hook(lambda _, x, out: 2 * out)),
    "pre-hook": lambda: changed(lambda m: m.register_forward_pre_hook(lambda _, x: x[0] + 1)),
    "call": lambda: Called(*perceptron()),
    "tied bias": lambda: changed(lambda m: setattr(m[2], "bias", m[0].bias)),
    "shared storage": lambda: changed(lambda m: setattr(m[2].bias, "data", m[0].bias.data)),
    "pruned": lambda: changed(lambda m: prune.l1_unstructured(m[0], "bias", 0.5)),
    "spectral norm": lambda: changed(lambda m: nn.utils.parametrizations.spectral_norm(m[0])),
    "weight norm": lambda: changed(lambda m: nn.utils.parametrizations.weight_norm(m[0])),
    "scripted": lambda: nn.Sequential(nn.Linear(16, 3), scripted(nn.Dropout())),
    "softmax": lambda: perceptron(nn.Softmax(1)),
    "convolution": convolutional,
    "residual": lambda: Custom(
        lambda x, a, n, b: b(x + F.gelu(a(n(x)))), nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 3)
    ),
    "attention": lambda: Custom(
        lambda x, a, b: b(a(x.view(-1, 4, 4)).mean(1)),
        nn.TransformerEncoderLayer(4, 2, 6, batch_first=True),
        nn.Linear(4, 3),
    ),
    "lstm": lambda: Custom(lambda x, a: a(x.view(-1, 4, 4))[0][:, -1], nn.LSTM(4, 3, batch_first=True)),
    "checkpoint": lambda: Custom(checkpointed, nn.Linear(16, 2), nn.Linear(2, 3)),
}


def assert_same_step(module, y, loss, optimizer=None, inputs=X, given=None):
    """The loss is the module's, and so is a step of rate 1."""
    imported, theta = spl.from_torch(module, *(given or (inputs, y)), loss=loss, optimizer=optimizer)
    value, gradient = imported.loss_and_gradient(theta)
    own = loss(module.eval()(inputs), y)
    assert abs(value - imported.penalty * theta @ theta / 2) == pytest.approx(abs(own.item()), rel=1e-12)
    own.backward()
    (optimizer or torch.optim.SGD(module.parameters(), lr=1)).step()
    np.testing.assert_allclose(theta - spl.from_torch(module, inputs, y, loss)[1], gradient, atol=1e-12)
    return imported, theta


@pytest.mark.parametrize("name", MODULES)
def test_an_import_equals_the_model_and_leaves_it_alone(name):
    torch.manual_seed(1)
    module = MODULES[name]().double()
    before, random = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    imported, theta = spl.from_torch(module, X, LABELS, nn.CrossEntropyLoss())
    direction = np.random.default_rng(0).normal(size=imported.size)
    difference = (
        imported.gradient(theta + 1e-6 * direction) - imported.gradient(theta - 1e-6 * direction)
    ) / 2e-6
    np.testing.assert_allclose(imported.hessian_operator(theta) @ direction, difference, atol=1e-6)
    assert np.isfinite(training_of(imported).initial()).all()
    assert all(part.training for part in module.modules()) and torch.equal(random, torch.get_rng_state())
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())
    assert all(parameter.grad is None for parameter in module.parameters())
    assert_same_step(module, LABELS, nn.CrossEntropyLoss())
    np.testing.assert_array_equal(spl.from_torch(spl.to_torch(module, direction), X, REAL)[1], direction)


@pytest.mark.parametrize("loss", [nn.MSELoss(), nn.L1Loss()])
@pytest.mark.parametrize("options", [{"maximize": True}, {"weight_decay": 0.3}, {"lr": 0}, None])
def test_what_the_optimizer_descends(loss, options):
    module = perceptron()
    groups = [{"params": module[2].parameters(), "maximize": "maximize" in (options or {})}]
    groups += [] if options is None else [{"params": module[0].parameters(), **options}]
    assert_same_step(module, REAL, loss, torch.optim.SGD(groups, lr=1, weight_decay=0.1))


def test_a_loss_that_reads_the_weights_and_gradients_that_are_no_gradients():
    module = perceptron()
    assert_same_step(module, REAL, lambda out, y: F.mse_loss(out, y) + module[0].weight.abs().sum())
    weight = module[0].weight
    with pytest.raises(spl.InputError, match=r"0\.weight"):
        spl.from_torch(module, X, REAL, lambda out, y: F.mse_loss(out, y) + weight.abs().sum())
    weight.register_hook(lambda gradient: 2 * gradient)
    with pytest.raises(spl.InputError, match="hook"):
        spl.from_torch(module, X, REAL)
    counter = itertools.count(1)
    with pytest.raises(spl.InputError, match="state"):
        spl.from_torch(perceptron(), X, REAL, lambda out, y: next(counter) * F.mse_loss(out, y))


@pytest.mark.parametrize(
    ("loss", "y", "additive"),
    [
        (nn.L1Loss(), REAL, True),
        (nn.HuberLoss(reduction="sum"), REAL, True),
        (nn.CrossEntropyLoss(torch.tensor([1.0, 2, 5]).double(), ignore_index=1), LABELS.sort()[0], True),
        (lambda out, y: F.mse_loss(out, y).sqrt(), REAL, False),
        (lambda out, y: F.cross_entropy(out @ y.T, torch.arange(len(y))), REAL, False),
    ],
)
def test_batches_change_nothing(loss, y, additive, monkeypatch):
    whole, theta = spl.from_torch(module := convolutional().double(), X, y, loss)
    monkeypatch.setitem(importing._BATCH_BYTES, "cpu", 4 * whole.sample_bytes)
    monkeypatch.setattr(objective, "_KEPT_BYTES", 8 * whole.sample_bytes)
    loader = DataLoader(TensorDataset(X, y), 7, shuffle=True, generator=(generator := torch.Generator()))
    state = generator.get_state()
    for given in [(X, y), (loader,)][: 1 + additive]:
        parts, _ = assert_same_step(spl.to_torch(module, theta), y, loss, given=given)
        module.zero_grad()
        assert (len(parts.batches) > 1) == additive and torch.equal(state, generator.get_state())
        for name in ("hessian_operator", "gauss_newton_operator"):
            np.testing.assert_allclose(*(getattr(o, name)(theta) @ theta for o in (parts, whole)), atol=1e-10)


def test_curvature_scales_and_rounding_against_a_problem():
    module = perceptron().float()
    problem, theta = spl.from_torch(module, 50 * X, 7 * REAL, weight_decay=0.1)
    general, _ = spl.from_torch(module, 50 * X, 7 * REAL, lambda o, y: F.mse_loss(1 * o, y), weight_decay=0.1)
    for name in ("hessian_operator", "gauss_newton_operator"):
        ours, exact = (
            spl.extreme_eigenpairs(getattr(o, name)(theta), progress=False) for o in (general, problem)
        )
        np.testing.assert_allclose(ours.highest, exact.highest, rtol=1e-4)
    np.testing.assert_allclose(general.natural_units(theta), problem.natural_units(theta), rtol=0.3)
    rounding = general.rounding(theta)
    assert general.loss_rounding(theta) == pytest.approx(rounding.loss)
    assert abs(general.loss(theta) - problem.loss(theta)) < rounding.loss < 1e-4 * problem.loss(theta)
    assert (np.abs(general.gradient(theta) - problem.gradient(theta)) < rounding.gradient).all()
    assert (rounding.gradient < 1e-4 * general.gradient_scale(theta)).all() and general.smooth


@pytest.mark.parametrize("loss", [nn.MSELoss(), nn.L1Loss()])
@pytest.mark.parametrize("kind", ["Adam", "AdamW", "RMSprop", "LBFGS"])
def test_a_copy_of_the_optimizer_takes_the_same_steps(kind, loss):
    module = perceptron()
    options = {"max_iter": 2} if kind == "LBFGS" else {"weight_decay": 0.1}
    optimizer = getattr(torch.optim, kind)(module.parameters(), lr=0.05, **options)

    def closure():
        optimizer.zero_grad()
        (value := loss(module(X), REAL)).backward()
        return value

    optimizer.step(closure)
    imported, theta = spl.from_torch(module, X, REAL, loss, optimizer=optimizer)
    for point in training_of(imported).run(theta, 3):
        optimizer.step(closure)
        np.testing.assert_allclose(point, spl.from_torch(module, X, REAL)[1], atol=1e-9)


@pytest.mark.filterwarnings("ignore:Using a target size", "ignore:A sample's output")
def test_shapes_that_broadcast():
    module, y = nn.Linear(16, 1).double(), X[:, 0]
    imported, _ = assert_same_step(module, y, nn.MSELoss())
    assert training_of(imported).broadcast() == ((30, 1), (30,))
    for loss, broadcasts in [
        (lambda o, y: (o - y).abs().mean(), True),
        (lambda o, y: (o[:, 0] - y).abs().mean(), False),
    ]:
        assert bool(training_of(spl.from_torch(module, X, y, loss)[0]).broadcast()) == broadcasts
    with pytest.warns(UserWarning, match="each output with every target.*as the loop has it"):
        imported, theta = spl.from_torch(spl.to_torch(module, np.zeros(17)), X, y, nn.MSELoss())
    assert "as the loop has it" in spl.diagnose(imported, theta).causes[0].remedy
    with pytest.warns(UserWarning, match="paired"):
        imported, theta = spl.from_torch(spl.to_torch(module, np.eye(17)[1]), X, y, nn.MSELoss())
    assert imported.loss(theta) == 0


def test_outputs_their_loss_and_weights_that_are_nan():
    module, y = perceptron(nn.Sigmoid()), REAL.sigmoid()
    imported, theta = spl.from_torch(module, X, y, nn.BCELoss(torch.tensor([1.0, 2, 3]).double()))
    training = training_of(imported)
    values, sums = training.outputs(theta)
    np.testing.assert_allclose(sums, module[:3](X).detach())
    assert training.final == ("logistic", 0, 1) and training.nonlinearities == ("tanh",)
    assert (
        training.loss_of(values)[0] == pytest.approx(imported.loss(theta))
        and training.loss_of(values + 1)[0] == np.inf
    )
    assert np.abs(training.loss_of(training.targets)[1]).max() < 1e-12
    halves = [training.subset(np.arange(start, 30, 2)).objective.loss(theta) for start in (0, 1)]
    assert np.mean(halves) == pytest.approx(training.on(X.numpy(), y.numpy()).objective.loss(theta))
    (ours,), (exact,) = (training_of(o).activity(theta) for o in (imported, spl.from_torch(module, X, y)[0]))
    np.testing.assert_allclose(ours[2:], exact[2:])
    for loss in (nn.BCELoss(), nn.L1Loss()):
        nn.init.constant_(module[0].weight, np.nan)
        imported, theta = spl.from_torch(module, X, y, loss)
        assert np.isnan(theta).any() and np.isfinite(imported.loss(training_of(imported).initial()))


def test_tokens_named_inputs_and_random_draws():
    module = Custom(lambda ids, mask, e: F.dropout(e(ids) * mask[..., None]).sum(1), nn.Embedding(5, 3))
    inputs = {"ids": LABELS.reshape(10, 3), "mask": torch.ones(10, 3)}
    with torch.no_grad():
        imported, theta = spl.from_torch(module, inputs, REAL[:10])
        assert imported.loss(theta) == imported.loss_and_gradient(theta)[0] and imported.gradient(theta).any()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_nothing_is_concluded_from_calls_that_were_not_seen():
    imported, _ = assert_same_step(torch.jit.script(perceptron(nn.ReLU())), REAL, nn.MSELoss())
    training = training_of(imported)
    assert not imported.smooth and not imported.layers and training.nonlinearities and training.unexamined


def test_a_model_that_needs_all_its_samples_at_once():
    module = Custom(lambda x, a: torch.ones(30, 30).double().tril() @ a(x), nn.Linear(16, 3)).double()
    imported, theta = assert_same_step(module, REAL, nn.MSELoss())
    training = training_of(imported)
    assert training.count == 1
    assert training.loss_of(training.outputs(theta).values)[0] == pytest.approx(imported.loss(theta))


def test_a_loss_outside_its_domain_and_data_that_do_not_fit():
    imported, theta = spl.from_torch(
        perceptron(), X, REAL, lambda out, y: -torch.distributions.Normal(y, out + 5).log_prob(y).mean()
    )
    assert training_of(imported).loss_of(np.full((30, 3), -9.0))[0] == np.inf
    with pytest.raises(spl.InputError, match="not finite"):
        imported.loss(1e3 * theta)
    with pytest.raises(spl.InputError, match=r"fails.*shapes"):
        training_of(imported).on(X[:, :5], REAL).objective.loss(theta)


def test_threads_and_a_pickle_give_the_serial_result():
    imported, theta = spl.from_torch(convolutional(), X, LABELS, nn.CrossEntropyLoss())
    points = np.outer(np.linspace(0, 2, 12), theta)
    with ThreadPoolExecutor(4) as pool:
        gradients = list(pool.map(imported.gradient, points))
    np.testing.assert_array_equal(gradients, [*map(pickle.loads(pickle.dumps(imported)).gradient, points)])


def test_a_compiled_module_runs_as_it_was_written():
    module = perceptron(nn.GELU(), nn.LayerNorm(3))
    plain, theta = spl.from_torch(module, X, REAL)
    compiled, _ = spl.from_torch(torch.compile(module, backend=refuse_to_compile), X, REAL)
    np.testing.assert_array_equal(*(each.hessian_operator(theta) @ theta for each in (plain, compiled)))


def test_inference_mode_and_an_interrupt_while_the_module_is_put_back(monkeypatch):
    module = perceptron(nn.BatchNorm1d(3))
    imported, theta = spl.from_torch(module, X, REAL)
    gradient, set_mode, interrupts = imported.gradient(theta), model._set_mode, [KeyboardInterrupt]
    with torch.inference_mode():
        np.testing.assert_array_equal(imported.gradient(theta), gradient)

    def interrupted(part, training):
        if training and interrupts:
            raise interrupts.pop()
        set_mode(part, training)

    monkeypatch.setattr(model, "_set_mode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        imported.loss(theta)
    assert all(part.training for part in module.modules())


def test_dropout_is_drawn_afresh_for_each_copy_and_each_seed():
    imported, theta = spl.from_torch(perceptron(nn.BatchNorm1d(3), nn.Dropout()), X, REAL)
    training = training_of(imported)
    for part in (training, training.subset(np.arange(1))):  # one sample has no batch statistics
        first, again, other = (part.with_dropout(1, seed).objective.loss(theta) for seed in (0, 0, 1))
        assert first == again != other
    drawn = training.with_dropout(1, 5).objective
    difference = (drawn.gradient((1 + 1e-6) * theta) - drawn.gradient((1 - 1e-6) * theta)) / 2e-6
    np.testing.assert_allclose(drawn.hessian_operator(theta) @ theta, difference, atol=1e-6)
    assert training.has_dropout and training.with_dropout(3, 0).count == 90
    assert not training_of(spl.from_torch(perceptron(nn.BatchNorm1d(3)), X, REAL)[0]).has_dropout


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_traced_weight_norm_has_no_hessian_rather_than_a_wrong_one():
    module = MODULES["weight norm"]().double()
    (plain, theta), (traced, same) = (
        spl.from_torch(m, X, REAL) for m in (module, torch.jit.trace(module, X))
    )
    np.testing.assert_array_equal(same, theta)
    with pytest.raises(spl.AssumptionError, match="weight normalization"):
        traced.hessian_operator(theta) @ theta
    products = (objective.gauss_newton_operator(theta) @ theta for objective in (traced, plain))
    np.testing.assert_allclose(*products, atol=1e-12)
    assert spl.diagnose(traced, theta).status == spl.diagnose(plain, theta).status
