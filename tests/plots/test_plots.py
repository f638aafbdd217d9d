import sys

import numpy as np
import pytest

import symplateau as spl
from symplateau import examples, plots
from symplateau.plots import style
from symplateau.plots.paper import draw_figures

Figure = pytest.importorskip("matplotlib.figure").Figure


def axes(*shape, **options):
    return Figure().subplots(*shape, subplot_kw=options)


def labelled(ax, text):
    return [line for line in ax.lines if text in line.get_label()]


def test_a_draft_of_every_figure(tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    paths = draw_figures(tmp_path, steps=40, starts=10)
    assert [path.stem for path in paths] == [
        *(f"figure{n:02}" for n in range(2, 12)),
        "singular_line",
        "escape",
    ]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)
    assert set(tmp_path.iterdir()) == {*paths, tmp_path / "mine.txt"}


@pytest.mark.parametrize(
    ("example", "inside"), [(examples.example1, "attracting"), (examples.example2, "repelling")]
)
def test_the_portrait_shows_the_verdicts_and_the_linearization(example, inside):
    plateau = example(samples=500)
    ax = plots.singular_line(plateau, axes())
    assert [list(line.get_xdata()) for line in labelled(ax, inside)] == [[0, 1]]
    drawn = [line.get_ydata()[-1] for line in ax.lines[: plateau.problem.size]]
    np.testing.assert_allclose(drawn, np.sort(np.linalg.eigvals(plateau.linearization(2)).real), atol=1e-10)


def test_the_predicted_escape_is_marked_beside_the_true_one():
    plateau, offset = examples.example1(), np.array([-1e-4, -2e-4, 0, 0])
    ax = plots.escape(plateau, plateau.theta(2) + offset, axes())
    for text in ("predicted", "w_1"):
        assert labelled(ax, text)[0].get_xdata()[0] == pytest.approx(302.1, rel=0.02)
    trapped = plots.escape(plateau, plateau.theta(0.5) + offset, axes())
    assert "trapped" in trapped.get_legend().get_title().get_text()


def test_paths_are_coloured_by_where_they_end():
    plateau = examples.example1()
    starts = plateau.to_theta([[plateau.w[0], plateau.v, 0.05, plateau.v + c] for c in (-0.1, 0.1)])
    run = spl.flow(plateau.problem, starts, 100)
    ax = plots.slow_plane(plateau, run, axes())
    for text, color, xi in zip(
        ("attracting", "repelling"), (style.BLUE, style.ORANGE), run.to_chart(plateau), strict=True
    ):
        (line,) = labelled(ax, text)
        assert line.get_color() == color
        np.testing.assert_allclose(line.get_xydata(), np.c_[xi[:, 3], xi[:, 2] ** 2])


@pytest.mark.parametrize("end", [0, 1])
def test_the_drift_carries_a_start_from_either_end_inwards(end):
    plateau = examples.example1()
    (line,) = labelled(plots.drift_plane(plateau, plateau.theta(end), ax=axes(), time=10), "attracting")
    first, second = plateau.drift(end=end)
    np.testing.assert_allclose(
        np.diff(line.get_xydata()[[0, -1]], axis=0)[0], [10 * second, 10 * first[0]], rtol=1e-3
    )


def test_a_users_plateau_with_biases_a_negative_v_and_samples():
    inputs = np.random.default_rng(0).normal(size=(300, 2))
    targets = -np.tanh(inputs @ [1, 0.5] + 0.3) + 0.1 * np.sin(3 * inputs[:, 0])
    plateau = spl.find_plateau(
        spl.Problem(spl.Network([2, 1, 1]), spl.Data(inputs, targets)), [0.3, 1, 0.5, 0, -1]
    )
    starts = examples.starts(plateau, 12)
    starts[0] *= 1e40  # its run is out of the picture, and may not break it
    run = spl.simulate(plateau.problem, starts, 30)
    drawn = [
        plots.teacher(plateau, axes(projection="3d")),
        plots.fit(plateau, axes(projection="3d")),
        plots.coordinates(plateau, run, axes(2, 2), steps=20)[0, 0],
        plots.slow_plane(plateau, run, axes()),
        plots.phase_plane(plateau, run, axes()),
        plots.drift_plane(plateau, starts[1:], ax=axes(), time=10),
    ]
    for ax in drawn:
        ax.figure.draw_without_rendering()
        assert ax.has_data()


def test_refusals(monkeypatch):
    plateau = examples.example1()
    with pytest.raises(spl.InputError, match="3d"):
        plots.teacher(examples.example2(samples=500), axes())
    with pytest.raises(spl.InputError, match="run"):
        plots.slow_plane(plateau, np.zeros((2, 3, 4)), axes())
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(spl.MissingExtraError, match="pip install"):
        plots.fit(plateau)
