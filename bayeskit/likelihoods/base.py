"""The base class of the likelihoods."""

from dataclasses import MISSING, dataclass, field, fields, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from bayeskit.likelihoods import intervals
from bayeskit.likelihoods.links import LINKS, Link
from bayeskit.likelihoods.parameters import Parameter
from bayeskit.likelihoods.supports import REAL, Bounds, Circle, Support
from bayeskit.maths import Value

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Likelihood:
    """A distribution for the response y, given a linear predictor eta and further parameters.

    A subclass is a frozen dataclass with a `parameter` field for each further parameter. It sets
    `support` and `links`, and defines `log_density` and `distribution`. With `log_tails` it can be
    censored and truncated too.

    Each further parameter is None (learned), a number (fixed), a column's name (known for each row)
    or "~ formula" (modelled).

    Parameters
    ----------
    link : str, optional
        One of `links`; by default the first. mu is the inverse link of eta.
    """

    link: str = field(default="", kw_only=True)
    """One of `links`; the first by default."""

    links: ClassVar[tuple[str, ...]] = ("identity", "log")
    support: ClassVar[Support] = REAL
    heavy_tailed: ClassVar[bool] = False
    log_concave_links: ClassVar[tuple[str, ...]] = ()
    """The links under which the log density is concave in eta."""
    max_levels: ClassVar[int] = 0
    """For a response coded as levels 0, 1, 2, ...: the limit on their number."""
    has_cutpoints: ClassVar[bool] = False
    """Whether the levels are ordered, and separated by cutpoints on one linear predictor."""
    has_predictor_per_level: ClassVar[bool] = False
    """Whether the levels are unordered, and each but the first has a linear predictor."""
    has_limits: ClassVar[bool] = False
    """Whether values are censored or truncated at limits on the column's own scale."""
    learned_settings: ClassVar[tuple[str, ...]] = ()
    """The fields that `learn_settings` fills. The sampled graph must not depend on them."""
    has_additive_noise: ClassVar[bool] = False
    """Whether y is mu plus noise of mean zero, so that its mean needs no further parameter."""
    estimand: ClassVar[str] = "mean"
    """The functional of y that effects and contrasts describe: "mean", or "quantile" for mu."""

    def __post_init__(self) -> None:
        name = type(self).__name__
        object.__setattr__(self, "link", self.link or self.links[0])
        if self.link not in self.links:
            raise ValueError(f"{name} takes the links {', '.join(self.links)}, not {self.link!r}.")
        for key, spec in self.parameters.items():
            lower, upper = spec.bounds
            if spec.formula and spec.prior is None:
                raise ValueError(f"{key} of {name} must be a number or a column, not a formula.")
            if not isinstance(spec.setting, str | None) and not (
                isinstance(spec.setting, Real) and lower < float(spec.setting) < upper
            ):
                raise ValueError(
                    f"{key} of {name} must be a number between {lower:g} and {upper:g}, a column "
                    f'name or "~ formula", not {spec.setting!r}.'
                )

    def __init_subclass__(cls) -> None:
        # Set on each class, or the dataclass decorator would replace it with its own.
        cls.__repr__ = Likelihood.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        arguments = []
        for item in sorted(fields(self), key=lambda item: bool(item.kw_only)):
            value = getattr(self, item.name)
            if item.default is MISSING and not item.kw_only:
                arguments.append(repr(value))
            elif value != (self.links[0] if item.name == "link" else item.default):
                arguments.append(f"{item.name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def log_density(self, *args: Any, **further: Any) -> Value:
        """Evaluate the log density inside the support, with the functions of `bayeskit.maths`.

        Parameters
        ----------
        *args, **further : float, ndarray or tensor
            `y`, `eta` and each further parameter by name, which broadcast together.

        Returns
        -------
        float, ndarray or tensor
            Of the broadcast shape.
        """
        raise NotImplementedError

    def distribution(self, *args: Any, **further: Any) -> Any:
        """Build the equivalent SciPy distribution, for draws, moments and quantiles.

        Parameters
        ----------
        *args, **further : float or ndarray
            `eta` and each further parameter by name.

        Returns
        -------
        frozen scipy.stats distribution
        """
        raise NotImplementedError(f"{type(self).__name__} has no `distribution` to predict with.")

    def log_tails(self, *args: Any, **further: Any) -> tuple[Value, Value]:
        """Evaluate both log tail probabilities, with the functions of `bayeskit.maths`.

        Parameters
        ----------
        *args, **further : float, ndarray or tensor
            `y`, `eta` and each further parameter by name, which broadcast together.

        Returns
        -------
        log_cdf, log_sf
            log P(Y ≤ y) and log P(Y > y), of the broadcast shape.
        """
        raise ValueError(f"{type(self).__name__} can't be censored or truncated: no `log_tails`.")

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The further parameters in use."""
        declared = ((item.name, item.metadata.get("parameter")) for item in fields(self))
        return {
            name: replace(spec, setting=getattr(self, name))
            for name, spec in declared
            if spec and (spec.prior or getattr(self, name) is not None)
        }

    @property
    def transform(self) -> Link:
        """The link function, with `forward` and `inverse`."""
        return LINKS[self.link]

    @property
    def discrete(self) -> bool:
        """Whether the response is discrete."""
        return self.support.discrete

    @property
    def has_levels(self) -> bool:
        """Whether the response is one of several levels, each with its probability."""
        return self.max_levels > 0

    @property
    def normal_scale(self) -> str | None:
        """The scale, "identity" or "log", on which y is normal with sd sigma, if there is one."""
        return None

    @property
    def is_linear_gaussian(self) -> bool:
        """Whether link(y) is eta plus normal noise, so that the log density is quadratic in eta."""
        return self.normal_scale == self.link

    @property
    def log_concave(self) -> bool:
        """Whether the log density is concave in eta, which rules out competing modes in it."""
        return self.link in self.log_concave_links

    @property
    def continuous_part(self) -> Likelihood | None:
        """The likelihood of the rows off the point masses, if eta has no effect on those masses."""
        return None

    @property
    def baseline_size(self) -> int:
        """The length of the vector parameter `baseline` that shapes a hazard, or 0."""
        return 0

    @property
    def circle(self) -> Circle | None:
        """The range in which an angular response is reported; None for other responses."""
        return None

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats that the fit and its predictions carry."""
        return ()

    def learn_settings(
        self, y: np.ndarray, weights: np.ndarray | None = None, **known: Value
    ) -> dict[str, Any]:
        """Choose the `learned_settings` from the training rows. A saved fit stores them.

        Parameters
        ----------
        y : ndarray of shape (rows,)
        weights : ndarray of shape (rows,), optional
            The number of times that each row counts.
        **known : float or ndarray of shape (rows,)
            The further parameters that are fixed.

        Returns
        -------
        dict
            JSON values by field name.
        """
        return {}

    def precompute(self, y: np.ndarray, **known: Value) -> dict[str, Any]:
        """Compute optional arguments of `log_density` that depend on the data alone.

        Parameters
        ----------
        y, **known
            As in `learn_settings`.

        Returns
        -------
        dict
            Arrays, or nested tuples of them, which the sampler then does not recompute.
        """
        return {}

    def get_upper_bound(self, y: np.ndarray, **known: Value) -> np.ndarray:
        """Return the largest true value that each row allows: `y`, unless it is censored.

        Parameters
        ----------
        y, **known
            As in `learn_settings`.

        Returns
        -------
        ndarray
        """
        return y

    def compute_bounds(self, y: np.ndarray, **known: Value) -> Bounds | None:
        """Return what was observed of each row, or None if the likelihood has no censoring.

        Parameters
        ----------
        y, **known
            As in `learn_settings`.

        Returns
        -------
        Bounds or None
        """
        return None

    def build_uncensored_columns(self, y: Value) -> dict[str, Value]:
        """Build the censoring columns that mark every row as observed exactly.

        Parameters
        ----------
        y : float or ndarray of shape (rows,)

        Returns
        -------
        dict of str to float or ndarray
            By column name; empty if no column marks censored rows.
        """
        return {}

    def find_invalid_rows(self, y: np.ndarray, **known: Value) -> dict[str, np.ndarray]:
        """Validate the known parameters.

        Parameters
        ----------
        y : ndarray of shape (rows,)
        **known : float or ndarray of shape (rows,)
            The further parameters that are fixed.

        Returns
        -------
        dict of str to ndarray of bool
            For each kind of invalid value, its description and a mask of the rows.
        """
        return {}

    def is_probability(self, y: np.ndarray, **known: Value) -> np.ndarray:
        """Tell whether each row's score is a probability rather than a density.

        Parameters
        ----------
        y : ndarray of shape (rows,)
        **known : float or ndarray of shape (rows,)
            The further parameters that are fixed.

        Returns
        -------
        ndarray of bool, of shape (rows,)
        """
        return np.full(y.shape, self.discrete)

    def rescale_noise(self, noise: float, eta: float) -> float:
        """Convert the response's spread into the argument of the default priors.

        Parameters
        ----------
        noise : float
            The response's sd on the link scale.
        eta : float
            A typical value of the linear predictor.

        Returns
        -------
        float
        """
        return noise

    def sample(self, rng: np.random.Generator, size: Shape, **values: Value) -> np.ndarray:
        """Draw responses.

        Parameters
        ----------
        rng : numpy.random.Generator
        size : tuple of int
            The shape of the result.
        **values : float or ndarray
            `eta` and each further parameter, which broadcast together.

        Returns
        -------
        ndarray of shape `size`
        """
        return self.distribution(**values).rvs(size, random_state=rng)

    def moments(self, *args: Any, **values: Any) -> tuple[np.ndarray, np.ndarray]:
        """Compute the mean and the variance.

        Parameters
        ----------
        *args, **values : float or ndarray
            `eta` and each further parameter, which broadcast together.

        Returns
        -------
        mean, variance : ndarray
            They broadcast to the parameters' shape.
        """
        return self.distribution(*args, **values).stats("mv")

    def part(self, lower: Value, upper: Value, *args: Any, **values: Any) -> intervals.Moments:
        """Integrate over an interval, by quadrature or summation. Override it with a closed form.

        Parameters
        ----------
        lower, upper : float or ndarray
            The interval (lower, upper].
        *args, **values : float or ndarray
            `eta` and each further parameter, which broadcast together.

        Returns
        -------
        mass, mean, variance : ndarray
            The interval's probability, and the moments conditional on it.
        """
        method = intervals.sum_over_counts if self.discrete else intervals.integrate_by_quadrature
        return method(self.distribution(*args, **values), lower, upper)

    def probabilities(self, *args: Value, **values: Value) -> np.ndarray:
        """Compute the probability of each level, if `has_levels`.

        Parameters
        ----------
        *args, **values : float or ndarray
            `eta` and each further parameter, which broadcast together.

        Returns
        -------
        ndarray of shape (levels, ...)
        """
        raise NotImplementedError

    def cdf(self, y: Value, **values: Value) -> np.ndarray:
        """Compute P(Y ≤ y).

        Parameters
        ----------
        y : float or ndarray
        **values : float or ndarray
            `eta` and each further parameter, which broadcast together.

        Returns
        -------
        ndarray
            Of the broadcast shape.
        """
        return self.distribution(**values).cdf(y)

    def compute_survival(self, y: Value, **values: Value) -> np.ndarray:
        """Compute P(Y > y), for the value before any censoring.

        Parameters
        ----------
        y, **values
            As in `cdf`.

        Returns
        -------
        ndarray
        """
        return 1 - self.cdf(y, **values)

    def log_likelihood(self, y: ArrayLike, mu: ArrayLike, **further: ArrayLike) -> np.ndarray:
        """Compute Σᵢ log p(yᵢ | mu, ...) as a function of the parameters, for fixed data.

        Parameters
        ----------
        y : array_like of shape (rows,)
        mu, **further : array_like
            The inverse link of eta, and each further parameter that is not a fixed number.

        Returns
        -------
        ndarray
            Of the parameters' broadcast shape, so that grids give a curve or a surface.

        Examples
        --------
        >>> from bayeskit.likelihoods import Poisson
        >>> rates = np.array([2.0, 3.0, 4.0])
        >>> rates[Poisson().log_likelihood([2, 4], rates).argmax()]
        np.float64(3.0)
        """
        arguments = self._resolve_arguments(mu, further)
        values = {key: value[..., None] for key, value in arguments.items()}
        return self.log_density_anywhere(np.ravel(y).astype(float), **values).sum(axis=-1)

    def density(self, y: ArrayLike, mu: ArrayLike, **further: ArrayLike) -> np.ndarray:
        """Compute p(y | mu, ...) as a function of the data, for fixed parameters.

        Parameters
        ----------
        y : array_like
        mu, **further : array_like
            The inverse link of eta, and each further parameter that is not a fixed number.

        Returns
        -------
        ndarray
            Of the broadcast shape.

        Examples
        --------
        >>> from bayeskit.likelihoods import Poisson
        >>> Poisson().density(range(50), 3.0).sum().round(9)
        np.float64(1.0)
        """
        y = np.asarray(y, dtype=float)
        return np.exp(self.log_density_anywhere(y, **self._resolve_arguments(mu, further)))

    def log_density_anywhere(self, y: np.ndarray, **values: Value) -> np.ndarray:
        """Evaluate `log_density` in NumPy, with -inf outside the support.

        Parameters
        ----------
        y : ndarray
        **values : float or ndarray
            `eta` and each further parameter, which broadcast together.

        Returns
        -------
        ndarray
            Of the broadcast shape.
        """
        with np.errstate(all="ignore"):
            in_support, log_density = (
                self.support.contains(y, **values),
                self.log_density(y, **values),
            )
        return log_density if in_support.all() else np.where(in_support, log_density, -np.inf)

    def _resolve_arguments(
        self, mu: ArrayLike, further: dict[str, ArrayLike]
    ) -> dict[str, np.ndarray]:
        declared = self.parameters
        fixed = {key: p.setting for key, p in declared.items() if isinstance(p.setting, Real)}
        values = {key: np.asarray(value, dtype=float) for key, value in (fixed | further).items()}
        if set(values) != set(declared):
            raise ValueError(f"{self!r} takes values for {', '.join(['mu', *declared])}.")
        return {"eta": self.transform.forward(np.asarray(mu, dtype=float)), **values}
