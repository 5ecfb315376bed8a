"""The statement of a Gaussian process regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bayeskit import likelihoods
from bayeskit._internal.validation import check_choice
from bayeskit.design import Formula
from bayeskit.kernels import Kernel, Matern
from bayeskit.kernels.base import as_kernel
from bayeskit.likelihoods import Likelihood, Normal
from bayeskit.priors import Prior
from bayeskit.priors.base import freeze_priors

if TYPE_CHECKING:
    import gpytorch

DEFAULT_KERNEL = Matern()


@dataclass(frozen=True, init=False, repr=False)
class GPSpec:
    """The fields of a `GP`, validated."""

    formula: str
    kernel: Kernel
    likelihood: Likelihood
    mean: str
    priors: Mapping[str, Prior]

    def __init__(
        self,
        formula: str,
        kernel: Kernel | gpytorch.kernels.Kernel = DEFAULT_KERNEL,
        likelihood: Likelihood | str = "normal",
        mean: str = "constant",
        priors: Mapping[str, Prior] | None = None,
    ) -> None:
        _check_formula(Formula.parse(formula))
        check_choice(mean, ("constant", "linear", "zero"), "mean")
        priors = freeze_priors(priors)
        for name, prior in priors.items():
            if not isinstance(prior, Prior):
                raise ValueError(f"A GP takes no joint prior, such as {prior} for {name}.")
        vars(self).update(
            formula=formula,
            kernel=as_kernel(kernel),
            likelihood=_require_gaussian(likelihoods.resolve(likelihood)),
            mean=mean,
            priors=priors,
        )

    def __repr__(self) -> str:
        defaults: dict[str, Any] = {
            "kernel": None,
            "likelihood": Normal(),
            "mean": "constant",
            "priors": {},
        }
        shown = [f"{k}={v!r}" for k, default in defaults.items() if (v := vars(self)[k]) != default]
        return f"GP({self.formula!r}, {', '.join(shown)})"

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column of the data that fitting reads."""
        formula, sigma = Formula.parse(self.formula), self.likelihood.parameters["sigma"].column
        assert formula.response is not None
        known = [sigma] if sigma else []
        return tuple(dict.fromkeys([formula.response.column, *formula.columns, *known]))


def _check_formula(formula: Formula) -> None:
    if formula.response is None:
        raise ValueError(f'A GP needs a response, as in "y ~ x"; {formula.text!r} has none.')
    if formula.smooths:
        raise ValueError(
            'The whole right side of a GP is its inputs: write "y ~ x", not '
            f"{formula.smooths[0].text}. That term is for a Regression."
        )
    if formula.groupings:
        raise ValueError(
            'A GP has no (x | g) terms. Make the group an input, as in "y ~ x + g", or use '
            "Regression with a gp(x) term."
        )
    if not formula.terms:
        raise ValueError(f'A GP needs an input, as in "y ~ x"; {formula.text!r} has none.')


def _require_gaussian(likelihood: Likelihood) -> Likelihood:
    if likelihood.is_linear_gaussian and not likelihood.parameters["sigma"].formula:
        return likelihood
    raise ValueError(
        "A GP takes the normal or lognormal likelihood, with sigma learned, a number or a column. "
        f'For {likelihood!r} use a gp() term, as in Regression("y ~ gp(x)", likelihood=...).'
    )
