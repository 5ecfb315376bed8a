"""Leave-one-out scores of models that were fitted with other libraries."""

import warnings
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.loo import mm_from_pymc
from arviz_stats.utils import ELPDData
from numpy.typing import ArrayLike

from bayeskit.comparison.pointwise import Pointwise, read_pointwise
from bayeskit.design import Formula, Response
from bayeskit.design.frames import check_name
from bayeskit.elpd import Loo
from bayeskit.elpd.leave_one_out import describe_high_pareto_k
from bayeskit.elpd.moments import MAX_MATCHED, match_rows
from bayeskit.elpd.refits import has_failed_convergence
from bayeskit.elpd.scores import label_values
from bayeskit.inference import psis
from bayeskit.inference.chain_statistics import estimate_relative_efficiency
from bayeskit.inference.diagnostics import Diagnostics
from bayeskit.posterior import Observed, Unconstrained

MAX_CHECKED_PARAMETERS = 200
MIN_DRAWS = 25
SAMPLE_DIMS = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class Outside:
    """A model that was fitted with another library, for `compare`.

    Parameters
    ----------
    source : DataTree, Dataset, DataArray, ELPDData or array_like
        An ArviZ DataTree, a pointwise log-likelihood, or leave-one-out scores, as ArviZ's result or
        one for each row. Labelled arrays are read by the names of their dims. A plain
        log-likelihood has shape (chains, draws, rows) or (draws, rows).
    model : PyMC or Bambi model, optional
        With it a DataTree needs no log-likelihood, and rows of high Pareto k are moment matched.
    var_name : str, optional
        The variable to score, if there are several.
    observed : array_like, optional
        The modelled values, if `source` lacks them, so that rows can be checked. A DataArray is
        aligned by its coordinates; anything else is in the order of `source`.
    response : str, optional
        What those values are, such as "log(y)", to move the scores to the scale of y. By default it
        is the variable's name.
    discrete : bool, optional
        Whether the scores are probabilities, if `source` does not show it.
    """

    source: Any = field(repr=False)
    model: Any = field(default=None, repr=False)
    var_name: str | None = None
    observed: ArrayLike | None = field(default=None, repr=False)
    response: str | None = None
    discrete: bool | None = None

    def loo(self, row_count: int | None = None) -> Loo:
        """Return leave-one-out scores on the scale of the response column.

        Parameters
        ----------
        row_count : int, optional
            The expected number of rows, which identifies the row axis of a plain array. The size of
            `observed` takes precedence.

        Returns
        -------
        Loo
            Labelled by the coordinates of `source`.
        """
        source = self.source
        if isinstance(source, xr.DataTree):
            return self._score_tree(self._add_log_likelihood())
        if isinstance(source, xr.Dataset):
            source = source[self._select_variable(source)]
        if self.response is None and (name := _get_variable_name(source)):
            named = replace(self, source=source, response=name, var_name=name)
            if transform := named._parse_transform():
                if isinstance(source, ELPDData):
                    raise ValueError(
                        f"ArviZ's result for {name} does not record whether it has a log_jacobian. "
                        f"If so, give Outside(result, response={transform.column!r}); if not, "
                        f"Outside(result, response={name!r}, observed=...)."
                    )
                return named.loo(row_count)
        if isinstance(source, ELPDData):
            return self._score_arviz_result(source)
        if self.observed is not None:
            row_count = np.size(self.observed)
        pointwise = read_pointwise(source, row_count)
        if pointwise.values.ndim == 1:
            pareto_k = np.zeros(len(pointwise.rows))
            return self._build_result(pointwise, pointwise.values, pareto_k, "given", np.nan, 0)
        return self._score_draws(pointwise)

    def _add_log_likelihood(self) -> xr.DataTree:
        tree = self.source
        if "log_likelihood" in tree.children:
            return tree
        if self.model is None:
            raise ValueError(
                "The DataTree has no log_likelihood group. Add one, or give its PyMC or Bambi "
                "model too, as in Outside(idata, model)."
            )
        if hasattr(self.model, "compute_log_likelihood"):
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                return self.model.compute_log_likelihood(tree, inplace=False)
        import pymc as pm

        return pm.compute_log_likelihood(tree.copy(), model=self.model, progressbar=False)

    def _select_variable(self, log_likelihood: xr.Dataset | xr.DataTree) -> str:
        names = [str(name) for name in log_likelihood.data_vars]
        name = self.var_name or (names[0] if len(names) == 1 else "")
        check_name(name, names, "Name the variable to score: Outside(idata, var_name=...).")
        return name

    def _score_arviz_result(self, result: ELPDData) -> Loo:
        if result.kind != "loo" or result.elpd_i is None or result.scale != "log":
            raise ValueError("A result from ArviZ must come from az.loo(..., pointwise=True).")
        pointwise = read_pointwise(result.elpd_i, is_elpd=True)
        pareto_k = pointwise.align(result.pareto_k, "pareto_k")
        return self._build_result(
            pointwise, pointwise.values, pareto_k, "given", result.p, result.n_samples
        )

    def _score_tree(self, tree: xr.DataTree) -> Loo:
        name = self._select_variable(tree["log_likelihood"])
        pointwise = read_pointwise(tree["log_likelihood"][name])
        observed, response = self.observed, name
        if observed is None:
            response = self._find_response(tree, name, len(pointwise.rows))
            observed = _get_group(tree, "observed_data").get(response)
            if observed is not None and observed.size != len(pointwise.rows):
                observed = None  # a multivariate response has several values a row
        discrete, variables = self.discrete, self._pymc_model
        for replicate_name in (response, f"{response}_rep"):
            replicates = _get_group(tree, "posterior_predictive").get(replicate_name)
            if discrete is None and replicates is not None:
                discrete = bool((replicates.isel(draw=0) % 1 == 0).all())
        if discrete is None and name in getattr(variables, "named_vars", ()):
            discrete = "int" in variables[name].dtype
        resolved = replace(
            self,
            observed=observed,
            response=self.response or response,
            var_name=name,
            discrete=discrete,
        )
        return resolved._score_draws(pointwise, tree)

    def _find_response(self, tree: xr.DataTree, name: str, row_count: int) -> str:
        """Return the observed variable that `name` scores. Stan names the two differently."""
        variables = _get_group(tree, "observed_data").data_vars
        if name in variables:
            return name
        # A variable that has a log-likelihood of its own is another response.
        candidates = [
            str(key)
            for key, values in variables.items()
            if values.size == row_count and key not in tree["log_likelihood"].data_vars
        ]
        for preferred in (self.response, "y", "Y"):
            if preferred in candidates:
                return preferred
        if len(candidates) > 1:
            raise ValueError(
                f"{name!r} could belong to any of the observed variables {candidates}. Name the "
                "response, as in Outside(idata, response=...)."
            )
        return candidates[0] if candidates else name

    def _score_draws(self, pointwise: Pointwise, tree: xr.DataTree | None = None) -> Loo:
        values = pointwise.values
        draw_count, n = values.shape
        if draw_count < MIN_DRAWS:
            raise ValueError(
                f"{draw_count} draws are too few to score. An array is (chains, draws, rows) or "
                "(draws, rows), and should have some thousands of draws."
            )
        posterior = _extract_parameters(tree)
        r_eff = estimate_relative_efficiency(posterior.values())
        scores, initial_k, in_sample = psis.estimate_loo(
            lambda rows: values[:, rows].T, n, draw_count, r_eff, screen=False
        )
        k = np.where(np.isneginf(scores), 0.0, initial_k)
        high_rows = np.flatnonzero(k > psis.get_pareto_k_threshold(draw_count))
        method = np.full(n, "psis", dtype=object)
        notes: tuple[str, ...] = ()
        if tree is not None and self.model is not None and 0 < len(high_rows) <= MAX_MATCHED:
            try:
                densities = self._compile_densities(tree, values, high_rows)
                matched = match_rows(densities, high_rows, r_eff)
            except (NotImplementedError, ValueError) as error:
                notes = (f"It could not be moment matched: {error}",)
            else:
                for row, repaired in matched.items():
                    (scores[row], k[row]), method[row] = repaired, "moment_match"
        problems: tuple[str, ...] = ()
        if tree is not None and posterior:
            diagnostics = _compute_diagnostics(tree, posterior)
            if has_failed_convergence(diagnostics):
                problems = diagnostics.problems[:1]
            else:
                notes += diagnostics.problems
            if len(posterior) == MAX_CHECKED_PARAMETERS:
                notes += (f"R-hat was checked for its first {len(posterior)} parameters.",)
        p = float(in_sample.sum()) - float(scores.sum())
        is_density = self.discrete is None and in_sample.max() > 1e-6
        resolved = replace(self, discrete=False) if is_density else self
        return resolved._build_result(
            pointwise, scores, k, method, p, draw_count, initial_k, notes, problems
        )

    @property
    def _pymc_model(self) -> Any:
        return getattr(getattr(self.model, "backend", None), "model", self.model)

    def _compile_densities(
        self, tree: xr.DataTree, values: np.ndarray, row_indices: np.ndarray
    ) -> Unconstrained:
        """Return ArviZ's compiled densities, checked against the log-likelihood `values`."""
        if hasattr(self.model, "_re_center_intercept"):  # Bambi samples a centred intercept
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                tree = self.model._re_center_intercept(tree)
        log_posterior, log_likelihood, draws = mm_from_pymc(
            tree, model=self._pymc_model, var_name=self.var_name
        )

        def wrap_as_chain(points: np.ndarray) -> xr.DataArray:
            return xr.DataArray(points[None], dims=draws.dims)

        densities = Unconstrained(
            draws.to_numpy().reshape(-1, draws.shape[-1]),
            lambda points: log_posterior(wrap_as_chain(points)).to_numpy()[0],
            lambda points, row: log_likelihood(wrap_as_chain(points), row).to_numpy()[0],
        )
        for row in row_indices:
            recomputed = densities.log_likelihood(densities.draws[:MIN_DRAWS], row)
            if not np.allclose(recomputed, values[:MIN_DRAWS, row], rtol=1e-3, atol=1e-3):
                raise ValueError("the model's rows differ from those of the log_likelihood group.")
        return densities

    def _build_result(
        self,
        pointwise: Pointwise,
        scores: np.ndarray,
        pareto_k: np.ndarray,
        method: ArrayLike,
        p: float,
        draw_count: int,
        original_k: np.ndarray | None = None,
        notes: tuple[str, ...] = (),
        problems: tuple[str, ...] = (),
    ) -> Loo:
        rows, good_k = pointwise.rows, psis.get_pareto_k_threshold(draw_count)
        observed, log_jacobian, assumptions = self._resolve_observed(pointwise)
        advice = "Give the PyMC model too, as in Outside(idata, model), or use a more robust model."
        if self.model is not None:
            advice = "Moment matching did not repair them. Use a more robust model."
        return Loo.of(
            scores.astype(float) + log_jacobian,
            rows,
            method,
            p=p,
            pareto_k=pareto_k,
            good_k=good_k,
            influence_pareto_k=label_values(pareto_k if original_k is None else original_k, rows),
            n_samples=draw_count,
            observed=observed,
            notes=notes + assumptions,
            problems=problems + describe_high_pareto_k(rows[pareto_k > good_k], good_k, advice),
        )

    def _resolve_observed(
        self, pointwise: Pointwise
    ) -> tuple[Observed | None, np.ndarray | float, tuple[str, ...]]:
        """Return the untransformed response, the log Jacobian, and notes on what is unchecked."""
        response = self._parse_transform()
        if self.observed is None:
            if response:
                raise ValueError(
                    f"To undo {response.text}, give its values as observed=. If the scores need no "
                    f"change of scale, give response={response.column!r}."
                )
            return None, 0.0, ("Its rows, response and kind of likelihood could not be checked.",)
        y = pointwise.align(self.observed, "observed")
        discrete = False if response or (y % 1).any() else self.discrete
        kinds = np.empty(0, dtype=bool) if discrete is None else np.full(len(y), discrete)
        if response:
            y = response.inverse(y)
            note = f"Its scores were moved from {response.text} to {response.column}."
            return Observed(response.column, y, kinds), response.log_jacobian(y), (note,)
        note = "Whether it gives probabilities or densities could not be checked."
        return Observed(self.response or "y", y, kinds), 0.0, () if kinds.size else (note,)

    def _parse_transform(self) -> Response | None:
        try:
            response = Formula.parse(f"{self.response or 'y'} ~ 1").response
        except ValueError:
            if self.response != self.var_name:
                raise
            return None  # a variable's name can be any text
        return None if response is None or response.is_identity else response


def _get_variable_name(source: Any) -> str | None:
    """Return the name of the variable that `source` scores, if it is recorded."""
    name = getattr(source.elpd_i if isinstance(source, ELPDData) else source, "name", None)
    return name if isinstance(name, str) else None


def _get_group(tree: xr.DataTree | None, group: str) -> xr.Dataset:
    """Return a group of `tree`, which is empty if it is absent."""
    return tree[group].dataset if tree and group in tree.children else xr.Dataset()


def _extract_parameters(tree: xr.DataTree | None) -> dict[str, np.ndarray]:
    """Return the first parameters that vary, each as (chains, draws)."""
    parameters: dict[str, np.ndarray] = {}
    for name, values in _get_group(tree, "posterior").items():
        draws = values.transpose(..., *SAMPLE_DIMS).to_numpy()
        for index in islice(np.ndindex(draws.shape[:-2]), MAX_CHECKED_PARAMETERS - len(parameters)):
            if draws.dtype.kind == "f" and np.ptp(draws[index]) > 0:
                parameters[f"{name}{list(index) or ''}"] = draws[index]
    return parameters


def _compute_diagnostics(tree: xr.DataTree, posterior: dict[str, np.ndarray]) -> Diagnostics:
    diverging = _get_group(tree, "sample_stats").get("diverging")
    divergences = 0 if diverging is None else int(diverging.sum())
    return Diagnostics.from_chains(posterior, np.array(list(posterior.values())), divergences)
