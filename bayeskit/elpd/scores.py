"""Cross-validation results that ArviZ accepts, and that record what was scored and how."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData, ELPDDataLFO, ELPDDataLOO, ELPDDataLOOKFold
from numpy.typing import ArrayLike

from bayeskit.design import name_rows
from bayeskit.design.weights import RowWeights
from bayeskit.inference import psis
from bayeskit.posterior import DataHolder, Observed, Posterior

LEAVE_ONE_OUT = "leave-one-out"
WIDTH = 90
# Fields that are saved under their names, the second group unless None. Saved files depend on them.
_KEYS = ("elpd", "se", "p", "n_samples", "n_data_points", "scale", "warning", "question", "unit")
_OPTIONAL_KEYS = ("good_k", "units", "clusters")


@dataclass(kw_only=True, repr=False, eq=False)
class Scores(DataHolder, ELPDData):
    """The log predictive density of each row, group or time that was left out.

    Attributes
    ----------
    elpd, se : float
        The total and its standard error.
    p : float
        The effective number of parameters: the in-sample total minus `elpd`.
    elpd_i : xarray.DataArray of shape (scores,)
        Each score, by the label of its row, group or time.
    warning : bool
        Whether there are `problems`.
    """

    question: str
    """Only scores with the same question may be compared."""
    method: pd.Series
    """How each score was computed, by the label of what it scores."""
    unit: str = "row"
    """What each score is for: "row", "group" or "time"."""
    units: np.ndarray | None = None
    """For each row of the data, the code of its group or time, where those are what is scored."""
    clusters: np.ndarray | None = None
    """Codes shared by correlated scores, for standard errors."""
    weights: RowWeights | None = None
    """For scores of weighted rows, the factor that each entry of `elpd_i` already includes."""
    observed: Observed | None = None
    data: pd.DataFrame | None = None
    columns: tuple[str, ...] | None = None
    """The columns of `data` that the model reads, and so that a pickle keeps."""
    notes: tuple[str, ...] = ()
    """The approximations that were made."""
    problems: tuple[str, ...] = ()
    """Reasons why the total can't be relied on."""
    _saved_keys: ClassVar[tuple[str, ...]]
    """The fields of a subclass that are saved under their names. Saved files depend on them."""

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        rows: pd.Index,
        method: ArrayLike,
        *,
        p: float,
        source: Posterior | None = None,
        pareto_k: np.ndarray | None = None,
        good_k: float | None = None,
        problems: tuple[str, ...] = (),
        **fields: Any,
    ) -> Self:
        """Build a result from pointwise `scores`, their labels `rows`, and the fit `source`."""
        if source:
            fields |= {"n_samples": source.n_draws, **_get_data_fields(source)}
            fields["weights"] = source.observed.weights if "units" not in fields else None
        return cls(
            elpd=float(scores.sum()),
            se=standard_error(scores, fields.get("clusters"), fields.get("weights")),
            p=float(p),
            n_data_points=len(scores),
            scale="log",
            warning=bool(problems),
            good_k=good_k,
            elpd_i=label_values(scores, rows),
            pareto_k=_label_optional(pareto_k, rows),
            method=pd.Series(method, index=rows, name="method", dtype=object),
            problems=problems,
            **fields,
        )

    @property
    def rows(self) -> pd.Index:
        """The labels of the scored rows, groups or times."""
        return self.method.index

    @property
    def response(self) -> str | None:
        """The name of the response column, if it is known."""
        return self.observed.name if self.observed else None

    @property
    def methods(self) -> str:
        """The usual method and the exceptions, such as "psis, 2 refit"."""
        most_common, *others = self.method.value_counts().items()
        return ", ".join([str(most_common[0]), *(f"{count:,} {name}" for name, count in others)])

    def state(self, has_posterior: bool = False) -> dict[str, Any]:
        """Return the arrays and JSON values from which `restore` rebuilds these scores.

        `has_posterior` says that `restore` will get the posterior, so Pareto k can stay deferred.
        """
        pareto_k = vars(self)["pareto_k"] if has_posterior else self.pareto_k
        codes, methods = pd.factorize(self.method)
        rows = self.rows.to_numpy()
        optional = {
            "pareto_k": _to_array(pareto_k),
            "weights": self.weights and asdict(self.weights),
            "influence_pareto_k": _to_array(vars(self).get("influence_pareto_k")),
            **{key: getattr(self, key) for key in (*_KEYS, *_OPTIONAL_KEYS, *self._saved_keys)},
        }
        return {
            "kind": self.kind,
            "method": codes,
            "methods": list(methods),
            "rows": np.array([*map(str, rows)]) if rows.dtype == object else rows,
            "rows_name": self.rows.name if self.unit != "row" else None,
            "elpd_i": _to_array(self.elpd_i),
            "notes": self.notes,
            "problems": self.problems,
        } | {key: value for key, value in optional.items() if value is not None}

    @staticmethod
    def restore(state: dict[str, Any], posterior: Posterior | None) -> Scores:
        """The scores whose `state()` this is, with the data of `posterior` if there is one."""
        rows = pd.Index(state["rows"], name=state.get("rows_name"))
        rows = posterior.data.index if posterior and state["unit"] == "row" else rows
        classes: dict[str, type[Scores]] = {"loo": Loo, "loo_kfold": Folds, "lfo_cv": Future}
        cls, methods = classes[state["kind"]], np.array(state["methods"], dtype=object)
        fields = {key: state[key] for key in (*_KEYS, *cls._saved_keys)}
        fields |= {key: state.get(key) for key in _OPTIONAL_KEYS}
        fields |= _get_data_fields(posterior) if posterior else {}
        fields["weights"] = RowWeights(**state["weights"]) if "weights" in state else None
        if cls is Loo:
            influence_pareto_k = _label_optional(state.get("influence_pareto_k"), rows)
            fields |= {"influence_pareto_k": influence_pareto_k, "posterior": posterior}
        return cls(
            elpd_i=label_values(state["elpd_i"], rows),
            pareto_k=_label_optional(state.get("pareto_k"), rows),
            method=pd.Series(methods[state["method"]], index=rows, name="method", dtype=object),
            notes=tuple(state["notes"]),
            problems=tuple(state["problems"]),
            **fields,
        )

    def _select_used_data(self) -> pd.DataFrame | None:
        if self.data is None or self.columns is None:
            return self.data
        return self.data[list(self.columns)]

    def __str__(self) -> str:
        suffix = f" of {self.response}" if self.response else ""
        weighting = f" weighted by {self.weights.name}" if self.weights else ""
        lines = [
            f"{self.question[0].upper()}{self.question[1:]} scores{suffix}, "
            f"{len(self.rows):,} {self.unit}s{weighting}",
            f"elpd {self.elpd:.1f}, se {self.se:.1f}, p_loo {self.p:.1f}",
            f"Method: {self.methods}",
            *self.notes,
            *(f"UNRELIABLE: {problem}" for problem in self.problems),
        ]
        return "\n".join(textwrap.fill(line, WIDTH) for line in lines)


class _DeferredParetoK:
    """An attribute of `Loo` whose first read computes k for the rows that were not smoothed."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, loo: Loo | None, owner: type) -> Any:
        if loo is None:
            return self
        loo._compute_deferred_pareto_k()
        return vars(loo)[self.name]

    def __set__(self, loo: Loo, value: xr.DataArray | None) -> None:
        loo.__dict__[self.name] = value


@dataclass(kw_only=True, repr=False, eq=False)
class Loo(Scores, ELPDDataLOO):
    """Leave-one-out scores, with the attributes of `Scores`.

    Attributes
    ----------
    influence_pareto_k : xarray.DataArray of shape (rows,)
        Each row's Pareto k before repair.
    pareto_k : xarray.DataArray of shape (rows,)
        The k of the estimate that was kept. It is 0 for a refitted row, and where k is undefined
        or high although the weights are nearly uniform. Rows with such weights are not smoothed,
        and their k is computed when one of these two attributes is first read.
    good_k : float
        The largest reliable k.
    r_eff : float
        The ESS per draw, which sets the length of the smoothed tail.
    """

    question: str = LEAVE_ONE_OUT
    r_eff: float = 1.0
    posterior: Posterior | None = None
    """The source of the deferred values of k, until they are computed."""
    pareto_k = _DeferredParetoK()
    influence_pareto_k = _DeferredParetoK()
    _saved_keys = ("r_eff", "approx_posterior")

    def _compute_deferred_pareto_k(self) -> None:
        if self.posterior is None:
            return
        posterior = self.posterior.unadjusted
        is_deferred = vars(self)["influence_pareto_k"].to_numpy() == 0
        is_deferred &= self.method.isin(["psis", "integrated"]).to_numpy()
        if is_deferred.any():
            distinct_rows, inverse_indices = posterior.distinct_rows()
            rows, k = distinct_rows[is_deferred[distinct_rows]], np.zeros(len(is_deferred))
            k[rows] = psis.estimate_loo(
                lambda block: posterior.loo_log_likelihood(rows[block]),
                len(rows),
                self.n_samples,
                self.r_eff,
                screen=False,
                exponents=posterior.observed.exponents[rows],
            ).pareto_k
            k = np.where(k > self.good_k, 0.0, k)[distinct_rows[inverse_indices]]
            for name in ("pareto_k", "influence_pareto_k"):
                setattr(self, name, vars(self)[name].where(k == 0, k))
        self.posterior = None


@dataclass(kw_only=True, repr=False, eq=False)
class Folds(Scores, ELPDDataLOOKFold):
    """Scores from refits without each fold, with the attributes of `Scores`.

    Attributes
    ----------
    n_folds : int
    folds : ndarray of int, of shape (rows,)
        The fold of each row of the data. Where frequencies were split, it has the shape
        (rows, n_folds), and holds the number of each row's observations in each fold.
    """

    folds: np.ndarray
    _saved_keys = ("n_folds", "folds")


@dataclass(kw_only=True, repr=False, eq=False)
class Future(Scores, ELPDDataLFO):
    """Scores of forecasts by the first time that each covers, with the attributes of `Scores`.

    Attributes
    ----------
    forecast_horizon : int
        The number of times in each forecast.
    min_observations : int
        The number of times before the first forecast.
    refits : ndarray of int, of shape (n_refits,)
        The indices of the times at which the model was refitted.
    n_refits : int
    """

    _saved_keys = ("forecast_horizon", "min_observations", "refits", "n_refits")


def name_units(labels: pd.Index, unit: str) -> str:
    """Rows, groups or times, for a message."""
    return name_rows(labels).replace("row", unit, 1)


def label_values(values: np.ndarray, rows: pd.Index) -> xr.DataArray:
    """Values by their rows' labels, or by index where labels repeat or have several levels."""
    is_usable = rows.is_unique and rows.nlevels == 1
    return xr.DataArray(
        values, {"row": rows.to_numpy() if is_usable else np.arange(len(rows))}, "row"
    )


def _get_data_fields(source: Posterior) -> dict[str, Any]:
    return {"observed": source.observed, "data": source.data, "columns": source.model.columns}


def _label_optional(values: np.ndarray | None, rows: pd.Index) -> xr.DataArray | None:
    return None if values is None else label_values(values, rows)


def _to_array(values: xr.DataArray | None) -> np.ndarray | None:
    return None if values is None else values.to_numpy()


def standard_error(
    scores: np.ndarray, clusters: np.ndarray | None = None, weights: RowWeights | None = None
) -> float:
    """The standard error of a total: √(n var), over clusters where scores are not independent.

    `scores` already include their `weights`.
    """
    if not np.isfinite(scores).all():
        return np.nan
    factors = weights.values if weights else np.ones(len(scores))
    centred = scores - factors * (scores.sum() / factors.sum())
    counts = weights.observation_counts if weights else factors
    if clusters is not None:
        centred = np.bincount(clusters, centred)
        counts = np.ones(len(centred))
    total = counts.sum()
    return (
        float(np.sqrt(total / (total - 1) * np.sum(centred**2 / counts))) if total > 1 else np.nan
    )
