"""Whether a fit can be trusted, and what in it is approximate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeskit._internal.validation import warn

MAX_R_HAT = 1.01
MIN_ESS = 400


class ConvergenceWarning(UserWarning):
    """A fit failed a convergence check, so its posterior may be wrong."""


@dataclass(frozen=True)
class Diagnostics:
    """The worst value of each statistic over the parameters; None where it does not apply.

    Attributes
    ----------
    r_hat : float or None
        The largest rank-normalised split R-hat.
    ess_bulk, ess_tail : float or None
        The smallest effective sample sizes.
    divergences : int or None
        The number of divergent draws.
    pareto_k : float or None
        The Pareto k of the weights, for a posterior from importance sampling.
    problems : tuple of str
        The failed checks, each with advice.
    notes : tuple of str
        The approximations in the fit.
    """

    r_hat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    divergences: int | None = None
    pareto_k: float | None = None
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def state(self) -> dict[str, Any]:
        """JSON values from which `restore` rebuilds this."""
        return {
            "r_hat": self.r_hat,
            "ess_bulk": self.ess_bulk,
            "ess_tail": self.ess_tail,
            "divergences": self.divergences,
            "pareto_k": self.pareto_k,
            "problems": self.problems,
            "notes": self.notes,
        }

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> Diagnostics:
        """The diagnostics with this `state()`."""
        statistics = (
            state[k] for k in ("r_hat", "ess_bulk", "ess_tail", "divergences", "pareto_k")
        )
        return cls(*statistics, tuple(state["problems"]), tuple(state["notes"]))  # type: ignore[call-arg]

    @classmethod
    def from_chains(cls, names: Iterable[str], draws: np.ndarray, divergences: int) -> Diagnostics:
        """From MCMC draws, as (parameters, chains, draws)."""
        from bayeskit.inference.chain_statistics import compute_chain_statistics

        names, statistics = list(names), compute_chain_statistics(draws)
        r_hat, ess = statistics["r_hat"], np.minimum(statistics["ess_bulk"], statistics["ess_tail"])
        problems = []
        if not r_hat.max() <= MAX_R_HAT:
            problems.append(
                f"The chains disagree on {names[r_hat.argmax()]} (R-hat {r_hat.max():.3f}). Take "
                "more draws; if that does not help, the data may not identify it, and it needs a "
                "tighter prior or a simpler model."
            )
        if not ess.min() >= MIN_ESS:
            problems.append(
                f"{names[ess.argmin()]} has {ess.min():.0f} effective draws, and intervals need "
                f"{MIN_ESS}. Take more draws."
            )
        if divergences:
            problems.append(
                f"{divergences} draws diverged, so part of the posterior may be missing. Give "
                "tighter priors to the scales that the data says little about, or drop those terms."
            )
        worst = (
            float(r_hat.max()),
            float(statistics["ess_bulk"].min()),
            float(statistics["ess_tail"].min()),
        )
        return cls(*worst, divergences=divergences, problems=tuple(problems))

    @property
    def ok(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    def warn(self) -> None:
        """Issue a `ConvergenceWarning`, attributed to the caller, if there are problems."""
        if self.problems:
            warn(" ".join(self.problems), ConvergenceWarning)

    def __str__(self) -> str:
        formats = {
            "r_hat": "largest R-hat {:.3f}",
            "ess_bulk": "least bulk ESS {:.0f}",
            "ess_tail": "least tail ESS {:.0f}",
            "divergences": "{} divergences",
            "pareto_k": "Pareto k {:.2f}",
        }
        values = {key: value for key in formats if (value := getattr(self, key)) is not None}
        figures = ", ".join(formats[key].format(value) for key, value in values.items())
        verdict = "Diagnostics pass" if self.ok else "DIAGNOSTICS FAIL"
        headline = f"{verdict}: {figures}." if figures else f"{verdict}."
        return "\n".join([headline, *self.problems, *self.notes])
