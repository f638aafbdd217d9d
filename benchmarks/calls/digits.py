"""Results to many digits, beside scripts in python-flint that are written for this one network."""

import numpy as np

import symplateau as spl
from calls import Job, Peer, with_peer
from calls.problems import plateau

SIZES = "samples", (30, 300, 3_000)


class Balls:
    """One tanh unit, θ = (w, bias, v), in ball arithmetic."""

    def __init__(self, line, digits):
        import flint

        flint.ctx.dps, self.matrix = digits + 10, lambda rows: flint.arb_mat(np.atleast_2d(rows).tolist())
        self.balls, self.tanh = np.frompyfunc(flint.arb, 1, 1), np.frompyfunc(flint.arb.tanh, 1, 1)
        data = line.narrow.data
        self.x = self.balls(np.vstack([np.ones(len(data)), data.inputs.T]))
        self.X, self.y = self.matrix(self.x), self.balls(data.targets[:, 0])
        self.inverse = self.balls(np.linalg.inv(line.minimum.hessian))
        self.theta = self.balls(line.minimum.theta)
        for _ in range(digits // 13):  # a step with the Hessian in floats gains about 14 digits
            self.theta = np.array([t.mid() for t in self.theta - self.inverse @ self.gradient(self.theta)])

    def forward(self, theta):
        h = self.tanh(np.array((self.matrix(theta[:4]) * self.X).entries()))
        return h, 1 - h * h, theta[4] + theta[5] * h - self.y

    def means(self, left, right):
        return np.array((self.matrix(left) * self.matrix(right).transpose()).tolist()) / len(self.y)

    def gradient(self, theta):
        h, slope, residual = self.forward(theta)
        incoming = np.array((self.X * self.matrix(residual * slope).transpose()).entries())
        return np.r_[incoming * theta[5], residual.sum(), residual @ h] / len(h)

    def hessian(self, theta):
        """The Gauss-Newton matrix, H, and the Hessian."""
        h, slope, residual = self.forward(theta)
        jacobian = np.vstack([self.x * (slope * theta[5]), self.x[0], h])
        G = self.means(jacobian, jacobian)
        H = self.means(self.x * (residual * slope * h), self.x) * (-2 * theta[5])
        whole, mixed = G.copy(), self.means(residual * slope, self.x)[0]
        whole[:4, :4] += H
        whole[5, :4] += mixed
        whole[:4, 5] += mixed
        return G, H, whole


@with_peer("nullity", "A script in python-flint and mpmath", *SIZES)
def nullity(samples):
    line, lam = plateau(samples), 0.25

    def script():
        import mpmath

        balls = Balls(line, 50)
        G, H, _ = balls.hessian(balls.theta)
        # In the wider network each copy's derivatives are the unit's, with w's scaled by its share.
        rows, shares = [0, 1, 2, 3, 0, 1, 2, 3, 4, 5, 5], np.repeat([lam, 1 - lam, 1], [4, 4, 3])
        wider = G[np.ix_(rows, rows)] * np.outer(shares, shares)
        wider[:4, :4] += lam * H
        wider[4:8, 4:8] += (1 - lam) * H
        with mpmath.workdps(60):
            matrix = mpmath.matrix([[mpmath.mpf(entry.mid()) for entry in row] for row in wider])
            values = mpmath.eigsy(matrix, eigvals_only=True)
        return summary(values, sum(abs(value) < 1e-45 for value in values))

    def summary(eigenvalues, zeros):
        return [zeros, *sorted(map(float, eigenvalues))]

    def ours(line):
        found = line.nullity(lam)
        return summary(found.eigenvalues, found.count)

    return Job(ours, lambda _: Peer(script, 1e-14), lambda: (plateau(samples),))


@with_peer("prove", "Krawczyk's test in python-flint", *SIZES)
def prove(samples):
    line = plateau(samples)

    def script():
        from flint import arb

        balls = Balls(line, 30)
        box = np.full(6, arb(0, 1e-33))
        _, H, hessian = balls.hessian(balls.theta + box)
        image = (np.eye(6) - balls.inverse @ hessian) @ box - balls.inverse @ balls.gradient(balls.theta)
        assert all(outer.contains_interior(inner) for outer, inner in zip(box, image, strict=True))
        assert all(balls.matrix(hessian[:k, :k]).det() > 0 for k in range(1, 7))
        return H.astype(float).ravel()

    def ours(line):
        return np.array(spl.prove(line).H.entries()).astype(float)

    return Job(ours, lambda _: Peer(script, 1e-14), lambda: (plateau(samples),))
