import numpy as np
import pytest
from matplotlib.figure import Figure

import symplateau as spl
from symplateau import kernels
from symplateau.plots.spectrum import spectrum


def test_density_plot_draws_on_the_given_axes():
    density, ax = spl.spectral_density(np.diag(np.linspace(-1, 3, 50))), Figure().subplots()
    assert spectrum(density, ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_xydata().T, [density.grid, density.density])
    assert ax.get_yscale() == "log" and ax.get_ylim()[1] > density.density.max()
    with pytest.raises(spl.InputError, match="SpectralDensity"):
        spectrum(np.eye(2), ax)


def test_the_claims_stand():
    statuses = [result.status for result in spl.verify(only="Møller")]
    assert sorted(statuses) == ["corrected"] + 6 * ["holds"]


@pytest.mark.parametrize(
    "name",
    [
        "r_sums",
        "r_input_sums",
        "r_units",
        "r_deltas",
        "r_backs",
        "r_block",
        "r_input_block",
        "sum_curvatures",
        "preconditioner_scales",
        "rayleigh_gradient",
        "trace_gradient",
        "ratio_gradient",
    ],
)
def test_the_claims_notice_a_flipped_kernel(name, monkeypatch):
    kernel = getattr(kernels, name)
    monkeypatch.setattr(kernels, name, lambda *arguments: -kernel(*arguments))
    assert not spl.verify(only="Møller").passed
