"""Predictive distributions whose densities integrate out the effects of a row's own group."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeskit.inference.bridge import compute_log_mean_and_ess
from bayeskit.posterior import Rows
from bayeskit.predictive import Mixture
from bayeskit.regression.bound_model import BoundRegression
from bayeskit.regression.integrand import Integrand
from bayeskit.regression.integration import integrate_by_quadrature, integrate_by_sampling
from bayeskit.regression.model_data import ModelData
from bayeskit.regression.terms.base import Values
from bayeskit.regression.terms.groups import GroupEffects
from bayeskit.regression.undefined_draws import replace_undefined_draws

MIN_RELATIVE_ESS = 0.5
"""Above this fraction of effective draws, one effect for each draw gives an accurate density."""

type PredictorOverrides = Mapping[int, Mapping[int, np.ndarray]]
"""By row index and then predictor index, draws that replace the predictor's own."""


class MarginalMixture(Mixture):
    """A regression's prediction, in which `masks` selects rows of group terms to marginalise.

    Samples, moments and quantiles use the effects in `values`, one for each draw. A density can be
    far narrower than their distribution, so `log_densities` integrates them out, row by row.
    """

    def __init__(
        self,
        bound_model: BoundRegression,
        data: ModelData,
        values: Values,
        index: pd.Index,
        draws: int,
        masks: Mapping[GroupEffects, np.ndarray],
        seed: int,
        *,
        has_posterior_effects: bool = False,
        overrides: PredictorOverrides | None = None,
    ) -> None:
        self._row_indices = np.arange(len(index))
        parameters = partial(
            _compute_parameters, bound_model, data, values, self._row_indices, overrides or {}
        )
        likelihood, response = bound_model.likelihood, bound_model.response
        super().__init__(
            likelihood, parameters, index, response, draws=draws, labels=bound_model.labels
        )
        self._bound_model, self.data, self._values, self._masks = bound_model, data, values, masks
        self._seed, self._has_posterior_effects = seed, has_posterior_effects
        self.is_marginal = np.any([np.zeros(len(index), dtype=bool), *masks.values()], axis=0)

    def log_densities(self, y: np.ndarray, rows: Rows = slice(None)) -> np.ndarray:
        log_p = super().log_densities(y, rows)  # type: ignore[arg-type]
        if not (selected := self.is_marginal[rows]).any():
            return log_p
        selected = selected & np.isfinite(log_p).any(axis=1)  # others are outside the support
        if not (self.likelihood.is_linear_gaussian or self._has_posterior_effects):
            selected &= compute_log_mean_and_ess(log_p)[1] < MIN_RELATIVE_ESS * self.draws
        if not selected.any():
            return log_p
        y, integrand = self.build_integrand(y, rows, selected)
        if integrand.is_gaussian:
            log_p[selected] = self.build_normal_mixture(integrand).log_densities(y)
        else:
            log_jacobian = self._bound_model.response.log_jacobian(y)
            log_p[selected] = self._integrate(integrand, self._row_indices[rows][0]) + log_jacobian
        return log_p

    def cdfs(self, y: np.ndarray, rows: Rows = slice(None)) -> np.ndarray:
        probabilities = super().cdfs(y, rows)  # type: ignore[arg-type]
        if self.likelihood.is_linear_gaussian and (selected := self.is_marginal[rows]).any():
            y, integrand = self.build_integrand(y, rows, selected)
            if integrand.is_gaussian:
                probabilities[selected] = self.build_normal_mixture(integrand).cdfs(y)
        return probabilities

    def build_integrand(
        self, y: np.ndarray, rows: Rows, selected: np.ndarray
    ) -> tuple[np.ndarray, Integrand]:
        y = np.broadcast_to(np.reshape(y, (-1, 1)), (len(selected), 1))[selected]
        row_indices = self._row_indices[rows][selected]
        data = self.data.select_rows(row_indices).add_draw_axis()
        data = data._replace(y=self._to_model_scale(y))
        masks = {term: mask[row_indices] for term, mask in self._masks.items()}
        return y, Integrand.build_independent(self._bound_model, self._values, data, masks)

    def build_normal_mixture(
        self, integrand: Integrand, arguments: dict[str, Any] | None = None
    ) -> Mixture:
        """The closed form: a normal effect adds its variance to that of the noise."""
        arguments = dict(arguments or integrand.compute_arguments(integrand.base))
        arguments["sigma"] = np.sqrt(arguments["sigma"] ** 2 + integrand.prior_variance[0, :, 0])
        index = pd.RangeIndex(len(integrand.y))
        return Mixture(self.likelihood, lambda _: arguments, index, self.response, draws=self.draws)

    def _integrate(self, integrand: Integrand, first_row: int) -> np.ndarray:
        # The quadrature assumes one mode, which a nonlinear formula does not ensure.
        if integrand.shape[1] == 1 and not self._bound_model.nonlinear:
            return integrate_by_quadrature(integrand)
        posterior_v = None
        if self._has_posterior_effects:
            drawn = np.stack([integrand.totals[index] for index in integrand.predictor_indices])
            effects = drawn - integrand.base[:, :, 0]
            sds = np.sqrt(integrand.prior_variance[:, :, 0])
            posterior_v = np.divide(effects, sds, out=np.zeros_like(sds), where=sds > 0)
            posterior_v = posterior_v.swapaxes(0, 1)
        rng = np.random.default_rng([self._seed, 5, first_row])
        return integrate_by_sampling(integrand, rng, posterior_v).log_value


def _compute_parameters(
    bound_model: BoundRegression,
    data: ModelData,
    values: Values,
    row_indices: np.ndarray,
    overrides: PredictorOverrides,
    block: Rows,
) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        totals = bound_model.compute_totals(values, data.select_rows(block).add_draw_axis())
        for position, row in enumerate(row_indices[block].tolist() if overrides else ()):
            for predictor_index, draws in overrides.get(row, {}).items():
                totals[predictor_index][position] = draws
        arguments = bound_model.compute_arguments(totals)
    if bound_model.nonlinear:
        arguments["eta"] = replace_undefined_draws(arguments["eta"])
    return arguments
