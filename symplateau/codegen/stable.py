"""Forms of tanh, the logistic, softplus and erfc that neither overflow nor cancel.

The functions here are closed under differentiation, so every derivative of an expression that
`stabilize` has rewritten is as accurate in the tails as the expression itself.
"""

import sympy as sp


class Stable(sp.Function):
    """A real function with a textbook form, for reading, and a safe form, for floating point."""

    is_real = True

    def textbook(self) -> sp.Expr:
        raise NotImplementedError

    def safe(self, sided: bool = False) -> sp.Expr:
        """With `sided`, a form that is an identity on each side of 0, so that autodiff is right there too."""
        return self.textbook()


def _oriented(x: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """x as a number times an expression that is the same for x and -x, so that it is computed once."""
    # Not a sum's content: SymPy would turn 10¹⁰ log 2 within it into the logarithm of 2^(10¹⁰).
    factor, rest = x.as_coeff_Mul()
    return (-factor, -rest) if rest.could_extract_minus_sign() else (factor, rest)


def _side(x: sp.Expr, above: sp.Expr, below: sp.Expr) -> sp.Expr:
    """A choice by the sign of x. At 0 it falls on the side that `_decay` takes."""
    factor, rest = _oriented(x)
    return Side(rest, below, above) if factor < 0 else Side(rest, above, below)


def _decay(x: sp.Expr, sided: bool) -> sp.Expr:
    """exp(-|x|)."""
    factor, rest = _oriented(x)
    return sp.exp(-abs(factor) * (Side(rest, rest, -rest) if sided else sp.Abs(rest)))


class Tanh(Stable):
    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Sech2(self.args[0])

    def textbook(self) -> sp.Expr:
        return sp.tanh(self.args[0])


class Sech2(Stable):
    """1 - tanh², which computed that way is 0 from 20 on."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return cls(-x) if x.could_extract_minus_sign() else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -2 * Tanh(self.args[0]) * self

    def textbook(self) -> sp.Expr:
        return sp.sech(self.args[0]) ** 2

    def safe(self, sided: bool = False) -> sp.Expr:
        decay = _decay(2 * self.args[0], sided)
        return 4 * decay / (1 + decay) ** 2


class Sigmoid(Stable):
    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Sech2(self.args[0] / 2) / 4

    def textbook(self) -> sp.Expr:
        return 1 / (1 + sp.exp(-self.args[0]))

    def safe(self, sided: bool = False) -> sp.Expr:
        x, decay = self.args[0], _decay(self.args[0], sided)
        return (_side(x, sp.S.One, decay) if sided else Larger(decay, Sign(x))) / (1 + decay)


class Softplus(Stable):
    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Sigmoid(self.args[0])

    def textbook(self) -> sp.Expr:
        return sp.log(1 + sp.exp(self.args[0]))

    def safe(self, sided: bool = False) -> sp.Expr:
        x = self.args[0]
        return (_side(x, x, sp.S.Zero) if sided else Larger(x, 0)) + Log1p(_decay(x, sided))


class Erfc(Stable):
    """SymPy's own erfc turns erfc(-x) into 2 - erfc(x), which cancels. Printed as it stands."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.erfc(self.args[0], evaluate=False).fdiff()

    def textbook(self) -> sp.Expr:
        return 1 - sp.erf(self.args[0])


class Held(Stable):
    """Its argument, which SymPy then cannot merge with what surrounds it. Printed as it stands."""

    def textbook(self) -> sp.Expr:
        return self.args[0]


class Log1p(sp.Function):
    """log(1 + x); only safe forms hold it."""

    is_real = True


class Expm1(sp.Function):
    """exp(x) - 1; only safe forms hold it."""

    is_real = True


class Larger(sp.Function):
    """The larger of two. A choice by sign is several times slower in NumPy, as it mispredicts branches."""

    is_real = True


class Side(sp.Function):
    """Side(x, above, below): `above` for x ≥ 0, and otherwise `below`."""

    is_real = True


class Sign(sp.Function):
    """-1, 0 or 1, printed as it stands."""

    is_real = True


def textbook(expression: sp.Expr) -> sp.Expr:
    """The expression in SymPy's own functions."""
    return expression.replace(lambda e: isinstance(e, Stable), lambda e: e.textbook())


def safe(expression: sp.Expr, sided: bool = False) -> sp.Expr:
    """The expression in operations that floating point performs accurately; `sided` is for autodiff."""
    rewritten = Tanh | Sech2 | Sigmoid | Softplus
    # SymPy evaluates a constant, and knows only its own functions.
    expression = expression.replace(lambda e: isinstance(e, rewritten) and e.is_number, textbook)
    expression = expression.replace(lambda e: isinstance(e, sp.Piecewise), _ramp)
    expression = expression.replace(lambda e: e.is_Pow and not e.exp.is_integer, lambda e: _root(e, sided))
    return expression.replace(lambda e: isinstance(e, rewritten), lambda e: e.safe(sided))


def _root(power: sp.Expr, sided: bool) -> sp.Expr:
    """A root of a function that underflows in its tail, where the root's slope would be infinite."""
    base, exponent = power.args
    if isinstance(base, Sech2):
        decay = _decay(2 * base.args[0], sided)
        return sp.exp(exponent * decay.exp) * (2 / (1 + decay)) ** (2 * exponent)
    return sp.exp(-exponent * Softplus(-base.args[0])) if isinstance(base, Sigmoid) else power


def _ramp(pieces: sp.Expr) -> sp.Expr:
    """ReLU and its slope, without a choice by sign."""
    for x in pieces.free_symbols:
        for above, form in ((x, x), (1, Sign(x))):
            if pieces == sp.Piecewise((0, x <= 0), (above, True)):
                return Larger(form, 0)
    return pieces


def stabilize(expression: sp.Expr) -> sp.Expr:
    """Recognize the stable functions in an expression, however it spells them."""
    expression = expression.replace(sp.coth, lambda x: 1 / sp.tanh(x))
    expression = expression.replace(lambda e: e.is_Add and len(e.args) == 2, _root_sum)
    expression = expression.replace(lambda e: e.is_Pow and e.exp.is_Integer and e.exp < 0, _over_odd)
    if expression.has(sp.cosh, sp.sech):
        expression = expression.replace(sp.sech, lambda x: 1 / sp.cosh(x))
        expression = expression.replace(lambda e: e.is_Mul, _sinh_over_cosh)
        expression = expression.replace(lambda e: e.args and isinstance(e.args[0], sp.cosh), _of_cosh)
    expression = expression.replace(lambda e: e.is_Add and len(e.args) == 2, _saturating_sum)
    expression = expression.replace(lambda e: isinstance(e, sp.log) or e.is_Pow, _exponential_sum)
    if expression.has(Sigmoid):
        expression = expression.replace(sp.log, _log_sigmoid)
        expression = expression.replace(lambda e: e.is_Mul and e.has(sp.exp), _absorb_exponentials)
    return expression.replace(sp.tanh, Tanh)


def _root_sum(total: sp.Expr) -> sp.Expr:
    """x + √(x² + c), which cancels in one tail, is √c exp(asinh(x/√c))."""
    for term, other in (total.args, total.args[::-1]):
        level, root = other.as_coeff_Mul()
        if root.is_Pow and root.exp == sp.S.Half and term.free_symbols:
            constant = sp.expand(root.base - (term / level) ** 2)
            if constant.is_positive and not constant.has(*term.free_symbols):
                return level * sp.sqrt(constant) * sp.exp(sp.asinh(term / level / sp.sqrt(constant)))
    return total


def _over_odd(power: sp.Expr) -> sp.Expr:
    """A negative power of sinh x or of exp(x) - 1, which overflow."""
    base, exponent = power.args
    if isinstance(base, sp.sinh):
        return (sp.tanh(base.args[0]) * sp.cosh(base.args[0])) ** exponent
    level, rest = base.as_coeff_Add()
    if level and isinstance(growth := -rest / level, sp.exp):
        return (-level * sp.tanh(growth.exp / 2)) ** exponent * Sigmoid(-growth.exp) ** -exponent
    return power


def _log_sigmoid(argument: sp.Expr) -> sp.Expr:
    """log σ(x) and log(1 - σ(x)), whose arguments underflow."""
    for sign, function in ((-1, argument), (1, 1 - argument)):
        if isinstance(function, Sigmoid):
            return -Softplus(sign * function.args[0])
    return sp.log(argument)


def _sinh_over_cosh(product: sp.Expr) -> sp.Expr:
    """sinh x / cosh x is tanh x."""
    powers = product.as_powers_dict()
    for base in list(powers):
        if isinstance(base, sp.sinh) and powers.get(sp.cosh(base.args[0]), sp.S.Zero).is_negative:
            product *= (sp.tanh(base.args[0]) * sp.cosh(base.args[0]) / base) ** powers[base]
    return product


def _of_cosh(expression: sp.Expr) -> sp.Expr:
    """The logarithm or a negative power of cosh, which overflows."""
    if isinstance(expression, sp.log):
        return sp.log(expression.args[0].rewrite(sp.exp))
    if expression.is_Pow and expression.exp.is_negative:
        return Sech2(expression.base.args[0]) ** (-expression.exp / 2)
    return expression


def _saturating_sum(total: sp.Expr) -> sp.Expr:
    """c (1 ± tanh x) and c (1 ± erf x), which cancel in one tail."""
    for level, other in (total.args, total.args[::-1]):
        sign, function = (other / level).as_coeff_Mul()
        if abs(sign) == 1 and isinstance(function, sp.tanh):
            return 2 * level * Sigmoid(2 * sign * function.args[0])
        if abs(sign) == 1 and isinstance(function, sp.erf):
            return level * Erfc(-sign * function.args[0])
    return total


def _exponent(term: sp.Expr) -> sp.Expr | None:
    """x, if the term is exp(x) times a positive constant."""
    constant, rest = term.as_independent(*term.free_symbols, as_Add=False)
    if constant.is_positive and (rest == 1 or isinstance(rest, sp.exp)):
        return sp.log(constant) + (0 if rest == 1 else rest.args[0])
    return None


def _exponential_sum(expression: sp.Expr) -> sp.Expr:
    """The logarithm or a negative power of exp(f) + exp(g), which overflows."""
    total = expression.args[0]
    if not (total.is_Add and len(total.args) == 2 and total.free_symbols):
        return expression
    f, g = map(_exponent, total.args)
    if f is None or g is None:
        return expression
    if isinstance(expression, sp.log):
        return f + Softplus(g - f)
    if expression.exp.is_negative:
        return sp.exp(f * expression.exp) * Sigmoid(f - g) ** -expression.exp
    return expression


def _absorb_exponentials(product: sp.Expr) -> sp.Expr:
    """exp(-x) σ(x) is σ(-x)."""
    if not any(isinstance(factor.as_base_exp()[0], Sigmoid) for factor in product.args):
        return product
    terms = []
    for term in sp.Add.make_args(sp.expand_mul(product, deep=False)):
        exponent = sum(f.args[0] for f in sp.Mul.make_args(term) if isinstance(f, sp.exp))
        for base, power in term.as_powers_dict().items():
            share = sp.cancel(-exponent / base.args[0]) if isinstance(base, Sigmoid) else sp.S.Zero
            if share.is_Integer and 0 < share <= power:
                term = sp.powsimp(term * sp.exp(-exponent)) * (Sigmoid(-base.args[0]) / base) ** share
                break
        terms.append(term)
    return sp.Add(*terms)
