"""A fitted Gaussian process."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from bayeskit.design import as_frame
from bayeskit.gp import summary
from bayeskit.gp.bound_model import BoundGP
from bayeskit.gp.datatree import build_gp_datatree
from bayeskit.gp.inference import InferenceResult, estimate_log_evidence, infer_hyperparameters
from bayeskit.gp.laplace import estimate_laplace_evidence, find_plug_in_bias
from bayeskit.gp.loo import LeaveOneOut
from bayeskit.gp.model import GPSpec
from bayeskit.gp.predictive import (
    PREDICTION_DRAWS,
    GPPredictive,
    LatentFunction,
    Solutions,
    build_predictive,
)
from bayeskit.gp.settings import MAX_AUTO_EXACT_ROWS, MAX_EXACT_ROWS, Settings
from bayeskit.gp.state import capture_result, restore_loo_scores, restore_result
from bayeskit.gp.warm_start import FittedMode, Start, attach_start, propose_refit_start
from bayeskit.kernels import Kernel
from bayeskit.kernels.tensors import limit_threads, to_numpy
from bayeskit.likelihoods import Normal
from bayeskit.posterior import Observed, Posterior, Rows, Unconstrained
from bayeskit.predictive import Mixture, Predictive

_SETTING_KEYS = ("inference", "inducing", "draws", "solver")


class GPPosterior(Posterior):
    """A GP given data. The function is integrated out exactly for each set of hyperparameters."""

    model: GPSpec

    def __init__(
        self,
        model: GPSpec,
        data: pd.DataFrame,
        bound_model: BoundGP,
        settings: Settings,
        seed: int,
        result: InferenceResult,
    ) -> None:
        self.model, self.data, self.seed = model, data, seed
        self.bound_model, self.settings, self.result = bound_model, settings, result
        self.diagnostics = result.diagnostics
        self.priors = bound_model.trend.priors | bound_model.space.priors
        y = bound_model.response.values(data)
        self.observed = Observed(bound_model.response.column, y, np.zeros(len(y), dtype=bool))
        self.loo = LeaveOneOut(result, seed, settings.inference == "auto")

        self._solver, self._jacobian = result.target.solver, bound_model.response.log_jacobian(y)
        self._values = bound_model.space.to_values(result.points)
        self._flat_values = draws = self._values.reshape(self.n_draws, -1)
        draw_indices = np.linspace(0, len(draws), min(len(draws), PREDICTION_DRAWS), endpoint=False)
        self._solutions = Solutions(self._solver, draws[draw_indices.astype(int)])

    @classmethod
    def infer(
        cls,
        model: GPSpec,
        data: pd.DataFrame,
        bound_model: BoundGP,
        settings: Settings,
        seed: int,
        progress: bool | None,
        start: Start = None,
    ) -> Self:
        target = attach_start(bound_model.build_target(data), start)
        result = infer_hyperparameters(target, settings, seed, progress)
        return cls(model, data, bound_model, settings, seed, result)

    @property
    def inference(self) -> str:
        """How the hyperparameters were treated: "map" or "bayes"."""
        return "map" if self.result.method == "map" else "bayes"

    @property
    def solver(self) -> str:
        """The solver that was used: "exact", "inducing" or "vecchia"."""
        return self._solver.name

    @property
    def inducing(self) -> int | None:
        """The number of inducing points, or None for another solver."""
        return self._solver.inducing_count

    @property
    def kernel(self) -> Kernel:
        """The model's kernel, with the factor that categorical inputs may have added."""
        return self.bound_model.kernel

    @property
    def mode(self) -> dict[str, float]:
        """Every hyperparameter at the posterior's mode, fixed ones included."""
        values = self.bound_model.space.to_values(self.result.modes[0].point)
        return dict(zip(self.bound_model.space.names, values.tolist(), strict=True))

    def capture_mode(self) -> FittedMode:
        point = self.result.modes[0].point.tolist()
        return FittedMode(self.mode, dict(zip(self.bound_model.space.priors, point, strict=True)))

    @cached_property
    def log_marginal_likelihood(self) -> float:
        """log p(y | `mode`) on the column's scale. With inducing points it is a lower bound."""
        with limit_threads(len(self.data)):
            log_evidence = self._solver.compute_log_evidence(np.array(list(self.mode.values())))
        return log_evidence + float(self._jacobian.sum())

    def predict(self, new: Any = None) -> Predictive:
        return build_predictive(
            self.bound_model, self._solutions, self._resolve_frame(new), noisy=True
        )

    def predict_mean(self, new: Any = None) -> Predictive:
        """The expected response without noise. Samples of separate calls are not paired."""
        return build_predictive(
            self.bound_model, self._solutions, self._resolve_frame(new), noisy=False
        )

    def components(self, new: Any = None) -> dict[str, Predictive]:
        """The mean, offset included, and each part of a sum of kernels, at the rows of `new`.

        They add up to the function on the scale of the formula's left side.
        """
        frame, kernel = self._resolve_frame(new), self.bound_model.covariance
        x, known = self.bound_model.encode_inputs(frame)
        zeros = torch.zeros_like(known)
        parts = {part.root.label: (part, zeros) for part in kernel.summands}
        if self.bound_model.trend.priors or known.any():
            parts = {"mean": (replace(kernel, root=self.bound_model.trend), known)} | parts
        return {
            label: GPPredictive(
                LatentFunction(self._solutions, part, x, shift, zeros, frame.index), False
            )
            for label, (part, shift) in parts.items()
        }

    def export[M](self, model_class: Callable[..., M]) -> M:
        """The model at the mode, as `ExportedGP` or a subclass."""
        return model_class(self.bound_model, self._solver, np.array(list(self.mode.values())))

    def _resolve_frame(self, new: Any) -> pd.DataFrame:
        return self.data if new is None else as_frame(new)

    @property
    def n_draws(self) -> int:
        return int(np.prod(self._values.shape[:2]))

    @cached_property
    def draws(self) -> Mapping[str, np.ndarray]:  # type: ignore[override]
        return summary.name_draws(self.bound_model, self._standard_coefficients, self._values)

    @cached_property
    def _standard_coefficients(self) -> np.ndarray:
        """The mean's coefficients over their prior sds: a draw each, or for "map" their mean."""
        trend, rng = self.bound_model.trend, np.random.default_rng(self.seed)
        z = rng.standard_normal((self.n_draws, len(trend.names)))
        distinct, inverse_indices = np.unique(self._flat_values, axis=0, return_inverse=True)
        solutions = self._solutions if len(distinct) == 1 else Solutions(self._solver, distinct)
        with limit_threads(len(self.data)):
            for draw in range(len(distinct)) if z.size else ():
                mean, root = summary.compute_coefficient_posterior(trend, solutions[draw])
                mask = inverse_indices == draw
                z[mask] = mean + z[mask] @ root.T * (self.inference == "bayes")
        return z.reshape(*self._values.shape[:2], z.shape[1])

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd and central interval in the data's units.

        For "map" the mean is the mode, and the rest comes from the curvature there.
        """
        if self.inference == "map":
            mode = replace(self.result.modes[0], covariance=self.loo.expansion.covariance)
            table = summary.summarise_laplace(self.bound_model, mode, self._solutions[0], prob)
            return table.assign(mean=[value.item() for value in self.draws.values()])
        table = super().summary(prob)
        if self.result.method == "importance":
            # Resampling repeats draws, which can't add to their effective number.
            sizes = ["ess_bulk", "ess_tail"]
            table[sizes] = table[sizes].clip(upper=self.diagnostics.ess_bulk)
        return table

    def get_title(self) -> str:
        return f"{super().get_title()}\nKernel: {self.kernel!r}"

    def conditional(self, rows: Rows) -> Mixture:
        """Each row given the others, under each draw. For "map" the mode leaves the row out too."""
        mean, variance = (moment[rows] for moment in self.loo.moments)
        known = to_numpy(self.bound_model.encode_inputs(self.data.iloc[rows])[1])
        eta, sigma = mean + known[:, None], np.sqrt(variance)
        return Mixture(
            Normal(),
            lambda block: {"eta": eta[block], "sigma": sigma[block]},
            self.data.index[rows],
            self.bound_model.response,
            draws=self.n_draws,
        )

    def joint_log_likelihood(self) -> np.ndarray:
        """The log marginal likelihood: rows scored given each other don't add up to it."""
        distinct, inverse_indices = np.unique(self._flat_values, axis=0, return_inverse=True)
        with limit_threads(len(self.data)):
            log_evidences = np.array([self._solver.evaluate(row).log_evidence for row in distinct])
        return log_evidences[inverse_indices] + self._jacobian.sum()

    def direct_loo(self) -> tuple[np.ndarray, np.ndarray] | None:
        scores = self.loo.scores
        return (scores.elpd + self._jacobian, scores.methods) if scores else None

    @property
    def direct_pareto_k(self) -> np.ndarray | None:
        scores = self.loo.scores
        return scores.pareto_k if scores else None

    def unconstrained(self) -> Unconstrained | None:
        if self.result.method != "nuts":
            return None
        return Unconstrained(
            self.result.points.reshape(self.n_draws, -1),
            lambda points: self.loo.evaluate(points)[0],
            lambda points, row: self.loo.evaluate(points)[1][:, row] + self._jacobian[row],
        )

    def refit(self, rows: np.ndarray, seed: int) -> Self:
        # A subset must not cross a size at which the defaults change to another method.
        is_integrated = self.inference == "bayes"
        settings = replace(self.settings, allows_integration=is_integrated, solver=self.solver)
        start = propose_refit_start(self.result.modes[0], len(self.data), len(rows))
        data = self.data.iloc[rows]
        return self.infer(self.model, data, self.bound_model, settings, seed, False, start)

    def refit_from_scratch(self, data: pd.DataFrame, seed: int) -> Self:
        bound_model = BoundGP(self.model, data, str(self.bound_model.device))
        settings = replace(self.settings, solver=self.solver)
        return self.infer(self.model, data, bound_model, settings, seed, False)

    def _estimate_log_evidence(self, data: pd.DataFrame) -> float:
        response = self.bound_model.response
        log_jacobian = response.log_jacobian(response.values(data)).sum()
        estimate = estimate_laplace_evidence if self.inference == "map" else estimate_log_evidence
        return estimate(self.bound_model.build_target(data), self.seed) + log_jacobian

    def _find_plug_in_bias(self, new: pd.DataFrame, is_joint: bool) -> np.ndarray:
        is_at_mode = self.inference == "map" and self.bound_model.space.size > 0
        is_exact = self.solver == "exact" and len(self.data) <= MAX_AUTO_EXACT_ROWS
        if not (self.loo.approximates_integral and is_at_mode and is_exact):
            return super()._find_plug_in_bias(new, is_joint)
        return find_plug_in_bias(*self._predict_latent(new), is_joint)

    def _predict_latent(self, new: pd.DataFrame) -> tuple[LatentFunction, torch.Tensor]:
        """The function at the rows of `new`, and their responses on its scale."""
        response, prediction = self.bound_model.response, self.predict(new)
        assert isinstance(prediction, GPPredictive)
        return prediction.latent, self.bound_model.to_tensor(response.forward(response.values(new)))

    def held_out_log_likelihood(self, new: pd.DataFrame) -> np.ndarray:
        if self._solver.has_joint_row_limit and len(new) > MAX_EXACT_ROWS:
            raise ValueError(
                f"A GP scores at most {MAX_EXACT_ROWS:,} rows jointly, not {len(new):,}."
            )
        response, (latent, z) = self.bound_model.response, self._predict_latent(new)
        log_jacobian = response.log_jacobian(response.values(new)).sum()
        return latent.compute_joint_log_densities(z) + log_jacobian

    def replicates(self) -> np.ndarray:
        """Each row is drawn given the other rows, which is what `log_likelihood` scores."""
        return self.conditional(slice(None)).replicates(seed=self.seed).T

    def log_prior(self) -> dict[str, np.ndarray]:
        priors = self.bound_model.space.priors
        return {name: prior.log_density(self.draws[name]) for name, prior in priors.items()}

    def build_datatree(self) -> Any:
        return build_gp_datatree(self)

    def state(self) -> dict[str, Any]:
        settings = {key: getattr(self.settings, key) for key in _SETTING_KEYS}
        state = {"seed": self.seed, "settings": settings} | capture_result(self.result, self.loo)
        return {"design": self.bound_model.capture_design(), "posterior": state}

    @classmethod
    def restore(cls, model: GPSpec, data: pd.DataFrame, stored: Mapping[str, Any]) -> Self:
        """The inverse of `state`, to which the fit's "priors" have been added."""
        state = stored["posterior"]
        settings = Settings(**{k: v for k, v in state["settings"].items() if k in _SETTING_KEYS})
        settings.check_row_count(len(data))
        bound_model = BoundGP(model, data, stored=stored)
        result = restore_result(state, bound_model.build_target(data))
        posterior = cls(model, data, bound_model, settings, state["seed"], result)
        restore_loo_scores(state, posterior.loo)
        return posterior
