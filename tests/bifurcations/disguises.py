"""Known normal forms in disguise, and checks on the full system that share nothing with the package."""

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

R = sp.Rational
mu, nu = sp.symbols("mu nu")
u = sp.symbols("u:4")
FLOWS = [
    "fold",
    "transcritical",
    "pitchfork",
    "hopf",
    "cusp",
    "bautin",
    "bogdanov-takens",
    "fold-hopf",
    "double-hopf",
]
MAPS = [kind.replace("hopf", "neimark-sacker") if kind == "hopf" else kind for kind in FLOWS] + ["flip"]


def normal_form(kind, discrete, sign):
    """Its equations. `sign` is that of the coefficient that decides the criticality."""
    p, q = u[0], u[1]
    square, other = p**2 + q**2, u[2] ** 2 + u[3] ** 2

    def turn(x, y, growth, fast=False):
        if not discrete:
            speed = R(22, 13) if fast else 1
            return [
                growth * x - (speed + (x**2 + y**2) / 3) * y,
                growth * y + (speed + (x**2 + y**2) / 3) * x,
            ]
        cos, sin = (R(-5, 13), R(12, 13)) if fast else (R(15, 17), R(8, 17))
        return [(1 + growth) * (cos * x - sin * y), (1 + growth) * (sin * x + cos * y)]

    def rest(*rates):
        return [rate + x * int(discrete) for rate, x in zip(rates, u, strict=False)]

    return {
        "fold": rest(mu + sign * p**2),
        "transcritical": rest(mu * p + sign * p**2),
        "pitchfork": rest(mu * p + sign * p**3),
        "cusp": rest(mu + nu * p + sign * p**3),
        "flip": [-p * (1 + mu + sign * p**2)],
        "hopf": turn(p, q, mu + sign * square),
        "neimark-sacker": turn(p, q, mu + sign * square),
        "bautin": turn(p, q, mu + nu * square + sign * square**2),
        "bogdanov-takens": rest(q, mu + nu * q + p**2 + (sign + 2 * discrete) * p * q),
        "fold-hopf": rest(mu + p**2 + q**2 + u[2] ** 2) + turn(q, u[2], nu + sign * p),
        "double-hopf": turn(p, q, mu + sign * square + other / 2, True)
        + turn(*u[2:], nu - other - square / 4),
    }[kind]


class Disguised:
    """A normal form with a stable direction more, in bent, mixed, rescaled and shifted variables."""

    def __init__(self, kind, discrete, seed, decades=0):
        rng = np.random.default_rng([seed, len(kind), discrete])
        self.sign, self.discrete = int(rng.choice([-1, 1])), discrete
        rates = normal_form(kind, discrete, self.sign)
        old = [*u[: len(rates)], sp.Symbol("v")]
        n, rates = len(old), [*rates, old[-1] * (R(1, 3) if discrete else -2) + old[0] ** 2]
        self.variables = sp.symbols(f"x:{n}")
        self.parameters = [p for p in (mu, nu) if sp.Tuple(*rates).has(p)]

        def small():
            return R(int(rng.integers(-4, 5)), 8)

        # Each bend uses only later variables, so it has a polynomial inverse.
        bends = [small() * old[min(i + 1, n - 1)] * old[-1] * int(i < n - 1) for i in range(n)]
        bends[:-1] = [b + small() * old[i + 1] ** 2 + small() * mu for i, b in enumerate(bends[:-1])]
        self.units = 10.0 ** rng.integers(-decades, decades + 1, n)
        mixing = sp.zeros(n)
        while abs(mixing.det()) < R(1, 2):
            mixing = sp.eye(n) + sp.Matrix(n, n, lambda *_: small())
        scales = sp.diag(*map(sp.nsimplify, self.units))
        self.mixing, origin = scales * mixing, scales * sp.Matrix([1 + small() + R(1, 7) for _ in old])
        forward = self.mixing * (sp.Matrix(old) + sp.Matrix(bends)) + origin
        straight, back = self.mixing.inv() * (sp.Matrix(self.variables) - origin), {}
        for i in reversed(range(n)):
            back[old[i]] = straight[i] - bends[i].xreplace(back)
        if discrete:
            field = forward.xreplace(dict(zip(old, rates, strict=True)))
        else:
            field = forward.jacobian(old) * sp.Matrix(rates)
        critical = [R(4, 3), R(-5, 7)][: len(self.parameters)]
        self.field = list(
            field.xreplace(back).xreplace({p: p - c for p, c in zip(self.parameters, critical, strict=True)})
        )
        self.point = [*origin, *critical]

    def rounded(self, digits):
        return [float(f"{float(value):.{digits}g}") for value in self.point]


class Truth:
    """The full system at given parameters."""

    def __init__(self, field, variables, values, discrete):
        function = sp.lambdify([[*variables, *values]], field, cse=True)
        self.rate, self.discrete = lambda x: np.array(function([*x, *values.values()])), discrete

    def flow(self, x, time):
        return solve_ivp(
            lambda _, y: self.rate(y), (0, time), x, "DOP853", rtol=1e-10, atol=1e-12, dense_output=True
        )

    def check(self, orbit, size, accuracy):
        """That a true orbit lies within `accuracy` times `size` of the prediction, and is as stable."""
        states, multipliers, period = self.nearest(orbit, size)
        assert abs(states[0] - orbit.state).max() < accuracy * size
        assert abs(np.ptp(states, axis=0) / 2 - orbit.amplitude).max() < accuracy * size
        assert orbit.stability == ("stable" if abs(multipliers).max() < 1 else "unstable")
        return period

    def nearest(self, orbit, size):
        """Its states, its multipliers but for that along a cycle, and its period."""
        start, n = orbit.state, len(orbit.state)
        if orbit.kind == "equilibrium" or len(orbit.states) == 2:
            step = self.rate if self.discrete else lambda x: x + self.rate(x)
            twice = (lambda x: step(step(x))) if len(orbit.states) == 2 else step
            found = solved(lambda x: twice(x) - x, start, size)
            shifted = np.linalg.eigvals(found.jac / size)
            states = [found.x * size + start, step(found.x * size + start)]
            return np.array(states), 1 + shifted if self.discrete else np.exp(shifted), None
        if self.discrete:
            return self.circle(orbit, size)
        normal = self.rate(start)
        found = solved(
            lambda v: np.append(
                self.flow(v[:n], v[n]).y[:, -1] - v[:n], (v[:n] - start) @ normal / abs(normal).max()
            ),
            np.append(start, orbit.period),
            size,
        )
        *state, period = found.x * size + np.append(start, orbit.period)
        multipliers = np.array(sorted(np.linalg.eigvals(found.jac[:n, :n] / size), key=abs)[1:]) + 1
        return self.flow(state, period).sol(np.linspace(0, period, 300)).T, multipliers, period

    def circle(self, orbit, size, count=15):
        """An invariant circle, as the curve that the map turns rigidly."""
        waves, n = np.fft.fftfreq(count, 1 / count), len(orbit.state)

        def at(curve, phases):
            return (np.exp(1j * np.outer(phases, waves)) @ np.fft.fft(curve, axis=0)).real / count

        grid = 2 * np.pi * np.arange(count) / count
        spectrum = np.fft.fft(orbit.states, axis=0)[waves.astype(int)] * count / len(orbit.states)
        guess = np.fft.ifft(spectrum, axis=0).real

        def defect(v):
            curve = v[:-1].reshape(count, n)
            phase = np.sum((curve - guess) * (np.roll(guess, 1, axis=0) - np.roll(guess, -1, axis=0))) / size
            return np.append(self.rate(curve.T).T - at(curve, grid + v[-1]), phase)

        start = np.append(guess, orbit.frequencies[0])
        found = solved(defect, start, size)
        curve, angle = (found.x * size + start)[:-1].reshape(count, n), found.x[-1] * size + start[-1]
        turn = np.kron(at(np.eye(count), grid + angle), np.eye(n))
        transfer = np.linalg.eigvals(np.linalg.solve(turn, found.jac[:-1, :-1] / size + turn))
        # Each multiplier comes once for each wave, turned by it. The shortest waves are not resolved.
        moduli = np.median(np.sort(abs(transfer)).reshape(n, count), axis=1)
        multipliers = np.delete(moduli, abs(moduli - 1).argmin())
        return at(curve, np.linspace(0, 2 * np.pi, 300)), multipliers, 2 * np.pi / angle


def solved(function, start, size):
    found = least_squares(
        lambda v: function(start + v * size), 0 * start, "3-point", gtol=None, xtol=1e-9, max_nfev=30
    )
    assert abs(found.fun).max() < 1e-7 * size
    return found
