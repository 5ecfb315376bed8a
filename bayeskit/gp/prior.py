"""A GP's prior, before conditioning on the response."""

from typing import Self

import numpy as np
import pandas as pd

from bayeskit.design import Formula, complete_rows
from bayeskit.gp.bound_model import BoundGP
from bayeskit.gp.inference import InferenceResult
from bayeskit.gp.model import GPSpec
from bayeskit.gp.posterior import GPPosterior
from bayeskit.gp.predictive import PREDICTION_DRAWS, LatentFunction, Solutions, build_predictive
from bayeskit.gp.settings import Settings
from bayeskit.gp.solvers.base import Solution
from bayeskit.gp.solvers.exact import ExactSolver
from bayeskit.gp.solvers.solution import BasisSolution
from bayeskit.gp.target import Target
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.kernels.tensors import to_numpy
from bayeskit.predictive import Predictive


class PriorSolver(ExactSolver):
    """Evaluates the marginal likelihood of its rows, but does not condition on them."""

    def solve(self, values: np.ndarray) -> Solution:
        x = self.x
        return BasisSolution(x.new_tensor(values), x[:1], x.new_zeros(1), x.new_zeros(1, 1))


class GPPrior(GPPosterior):
    """A fit whose posterior is the prior."""

    @classmethod
    def draw(cls, model: GPSpec, frame: pd.DataFrame, draws: int, seed: int) -> Self:
        bound_model = BoundGP(model, frame)
        exact = bound_model.build_target(frame)
        target = Target(exact.solver.convert_to(PriorSolver), exact.space)
        points = bound_model.space.sample(draws, np.random.default_rng([seed, 1]))[None]
        diagnostics = Diagnostics(notes=("These are draws from the prior.",))
        result = InferenceResult("prior", target, [], points, diagnostics)
        return cls(model, frame, bound_model, Settings(), seed, result)

    def replicates(self) -> np.ndarray:
        """A whole data set under each draw of the hyperparameters and the mean's coefficients."""
        bound_model, rng = self.bound_model, np.random.default_rng([self.seed, 2])
        x, known = bound_model.encode_inputs(self.data)
        result = self._standard_coefficients[0] @ to_numpy(bound_model.trend.compute_features(x)).T
        known_sd, index = self._solver.known_sd, self.data.index
        for row, values in zip(result, self._flat_values, strict=True):
            solutions = Solutions(self._solver, values[None])
            latent = LatentFunction(solutions, bound_model.covariance, x, known, known_sd, index)
            _, f, sd = next(latent.sample(1, rng))
            row += f[0] + sd * rng.standard_normal(len(row))
        return bound_model.response.inverse(result)


def build_prior_predictive(
    model: GPSpec, frame: pd.DataFrame, missing: str, seed: int, noisy: bool
) -> Predictive:
    """If the response is absent, default priors take it to have mean 0 and sd 1."""
    response = Formula.parse(model.formula).response
    assert response is not None
    columns = [name for name in model.columns if name != response.column or name in frame.columns]
    frame = complete_rows(frame, columns, missing)
    bound_model = BoundGP(model, frame)
    x, known = bound_model.encode_inputs(frame)
    solver = PriorSolver(x[:1], known[:1], None, bound_model.covariance, bound_model.trend)
    count = PREDICTION_DRAWS if bound_model.space.size else 1
    points = bound_model.space.sample(count, np.random.default_rng(seed))
    solutions = Solutions(solver, bound_model.space.to_values(points))
    return build_predictive(bound_model, solutions, frame, noisy)
