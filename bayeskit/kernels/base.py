"""Kernels as values: their algebra, and the base class of every single kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from datetime import timedelta
from functools import partial, singledispatch
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bayeskit.kernels.arguments import encode_arguments
from bayeskit.kernels.binding import Binder, to_snake_case
from bayeskit.kernels.covariance import Covariance, Hyperparameter, validate_prior
from bayeskit.kernels.inputs import Inputs, make_lognormal_prior
from bayeskit.kernels.links import LinkedModule, ParameterLink
from bayeskit.kernels.nodes import RowGradients, Values
from bayeskit.priors import Prior

if TYPE_CHECKING:
    import gpytorch
    import torch
    from matplotlib.axes import Axes
    from torch import Tensor

type Module = gpytorch.kernels.Kernel
type Setting = float | Prior | Sequence[float | Prior | None] | None
type Defaults = dict[str, Prior | dict[str, Prior]]


class UnknownSettingError(TypeError, ValueError):
    """A keyword that the kernel does not take."""


class Kernel:
    """A covariance function k(x, x′). Kernels combine with `+` and `*`."""

    def __add__(self, other: Kernel | gpytorch.kernels.Kernel) -> Sum:
        return Sum((*_get_operands(self, Sum), *_get_operands(other, Sum)))

    def __mul__(self, other: Kernel | gpytorch.kernels.Kernel) -> Product:
        return Product((*_get_operands(self, Product), *_get_operands(other, Product)))

    def __call__(self, x1: ArrayLike, x2: ArrayLike | None = None) -> np.ndarray:
        """Compute the matrix. Hyperparameters must be fixed, but an omitted amplitude is 1.

        Parameters
        ----------
        x1 : array or data frame of shape (n,) or (n, columns)
        x2 : array or data frame of shape (m,) or (m, columns), optional
            By default `x1`. Two data frames are aligned by column name.

        Returns
        -------
        ndarray of shape (n, m)
        """
        inputs, other_rows = encode_arguments(x1, x1 if x2 is None else x2)
        covariance = self.bind(inputs, has_data=False)
        if free := [h.name for h in covariance.hyperparameters if isinstance(h.setting, Prior)]:
            raise ValueError(f"{self!r} has no matrix until you fix {', '.join(free)}.")
        return covariance.compute_prior_matrix(inputs.x, other_rows)

    def to_gpytorch(
        self, inputs: int = 1, dtype: torch.dtype | None = None
    ) -> gpytorch.kernels.Kernel:
        """Convert to a module for a GPyTorch model.

        Parameters
        ----------
        inputs : int
            The number of input columns.
        dtype : torch.dtype, optional
            By default torch's, as for any other module.

        Returns
        -------
        gpytorch.kernels.Kernel
            Hyperparameters that are not fixed are trainable. They start at their priors' medians,
            with defaults as for standardised data. Only priors that were given are registered.
        """
        import torch

        from bayeskit.kernels.modules.registration import export_prior_module

        covariance = self.bind(Inputs.from_array(np.outer([-1.0, 1.0], np.ones(inputs))))
        return export_prior_module(covariance).to(dtype or torch.get_default_dtype())

    def plot(
        self,
        ax: Axes | None = None,
        *,
        x: ArrayLike | None = None,
        draws: int = 5,
        seed: int | None = 0,
    ) -> Axes:
        """Draw functions from a GP with this kernel.

        Parameters
        ----------
        ax, x, draws, seed
            As in `bayeskit.plots.kernel`.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from bayeskit.kernels.plotting import plot_kernel

        return plot_kernel(self, ax, x=x, draws=draws, seed=seed)

    @property
    def terms(self) -> tuple[Term, ...]:
        """The single kernels that this one is made of, from left to right."""
        raise NotImplementedError

    def bind(self, inputs: Inputs, has_data: bool = True) -> Covariance:
        """Choose each term's columns and default priors. `has_data` marks training inputs."""
        names = [term.name or to_snake_case(type(term).__name__) for term in self.terms]
        binder = Binder(names, has_data)
        module = self.bind_module(binder, inputs, has_amplitude=True)
        unread = self.find_unread_inputs(inputs) if has_data else []
        if numeric := [name for name in unread if name not in inputs.categorical]:
            raise ValueError(
                f"No part of {self!r} reads {', '.join(numeric)}. "
                "Add that to a kernel's columns, or take it out of the formula."
            )
        return binder.build_covariance(module)

    def find_unread_inputs(self, inputs: Inputs) -> list[str]:
        """The names of the inputs that no term reads."""
        indices = {j for term in self.terms for j in term.select_columns(inputs)}
        return [name for j, name in enumerate(inputs.names) if j not in indices]

    def bind_module(self, binder: Binder, inputs: Inputs, has_amplitude: bool) -> Module:
        """One step of `bind`. Without `has_amplitude` another factor sets the function's scale."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Combination(Kernel):
    parts: tuple[Kernel, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for part in self.parts for term in part.terms)


class Sum(Combination):
    """k₁ + k₂: the covariance of a sum of independent functions.

    Parameters
    ----------
    parts : tuple of Kernel
    """

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def bind_module(self, binder: Binder, inputs: Inputs, has_amplitude: bool) -> Module:
        from gpytorch.kernels import AdditiveKernel

        return AdditiveKernel(*(part.bind_module(binder, inputs, True) for part in self.parts))


class Product(Combination):
    """k₁ k₂: rows are correlated only if they are under every factor. It has one amplitude.

    Parameters
    ----------
    parts : tuple of Kernel
    """

    def __repr__(self) -> str:
        return " * ".join(f"({p!r})" if isinstance(p, Sum) else repr(p) for p in self.parts)

    def bind_module(self, binder: Binder, inputs: Inputs, has_amplitude: bool) -> Module:
        from gpytorch.kernels import ProductKernel

        # One factor has the amplitude: a sum, else one that was given it, else the first.
        ranks = [2 * isinstance(p, Sum) + (p.terms[0].amplitude is not None) for p in self.parts]
        index, unit_inputs = int(np.argmax(ranks)), replace(inputs, output_sd=1.0)
        factors = (
            part.bind_module(binder, inputs if i == index else unit_inputs, i == index)
            for i, part in enumerate(self.parts)
        )
        return ProductKernel(*factors)


@dataclass(frozen=True, repr=False)
class Term(Kernel):
    """A single kernel: an immutable record that builds a GPyTorch module.

    A subclass adds its fields, lists those that are hyperparameters in `hyperparameters`, gives
    their priors in `defaults`, and implements `covariance` or `build_module`. A hyperparameter
    that is omitted is learned, a number is fixed, and a prior replaces the default one.

    Parameters
    ----------
    amplitude : float or Prior, optional
        The function's standard deviation, in the response's units.
    columns : str, int or a sequence of them, optional
        The inputs that the kernel reads, by name or index. By default all numeric ones.
    name : str, optional
        The label in a summary and among the components.
    """

    _: KW_ONLY
    amplitude: Setting = None
    columns: str | int | Sequence[str | int] | None = None
    name: str | None = None

    hyperparameters: ClassVar[tuple[str, ...]] = ("amplitude",)
    may_be_zero: ClassVar[tuple[str, ...]] = ()
    upper_bounds: ClassVar[dict[str, float]] = {}
    always_shown: ClassVar[tuple[str, ...]] = ()
    accepts_categorical: ClassVar[bool] = False

    def __new__(cls, *_: Any, **settings: Any) -> Self:
        names = [field.name for field in fields(cls)]
        if unknown := [key for key in settings if key not in names]:
            raise UnknownSettingError(
                f"{cls.__name__} has no setting {unknown[0]!r}. It takes {', '.join(names)}."
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if self.columns is not None:
            columns = (self.columns,) if isinstance(self.columns, str | int) else self.columns
            object.__setattr__(self, "columns", tuple(columns))
        for key in self.hyperparameters:
            setting, validate = getattr(self, key), partial(self._validate_setting, key)
            validated = tuple(map(validate, setting)) if np.ndim(setting) else validate(setting)
            object.__setattr__(self, key, validated)

    def __repr__(self) -> str:
        shown = []
        for field in sorted(fields(self), key=lambda field: field.kw_only is True):
            value = getattr(self, field.name)
            if value != field.default or field.name in self.always_shown:
                is_single = field.name == "columns" and len(value) == 1
                shown.append(f"{field.name}={value[0] if is_single else value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def defaults(self, inputs: Inputs) -> Defaults:
        """Choose the default priors.

        Parameters
        ----------
        inputs : Inputs
            The training inputs that this kernel reads, with the response's scale.

        Returns
        -------
        dict
            Each hyperparameter's prior in the data's units. A dict of priors makes it a vector.
        """
        return {"amplitude": make_lognormal_prior(inputs.output_sd)}

    def covariance(self, x1: Tensor, x2: Tensor, values: Values) -> Tensor:
        """Compute k(x1, x2), differentiably.

        Parameters
        ----------
        x1 : Tensor of shape (..., n, d)
        x2 : Tensor of shape (..., m, d)
        values : mapping of str to Tensor
            The hyperparameters.

        Returns
        -------
        Tensor of shape (..., n, m)
        """
        kind = type(self)
        if kind.with_slopes is not Term.with_slopes or kind.build_module is Term.build_module:
            return self.with_slopes(x1, x2, values)[0]
        from bayeskit.kernels.modules.evaluation import evaluate_module

        module, links = self.build_module(Inputs.from_array(np.ones((1, x1.shape[-1]))))
        return evaluate_module(module, links, values, x1, x2)

    def with_slopes(self, x1: Tensor, x2: Tensor, values: Values) -> tuple[Tensor, RowGradients]:
        """Compute k(x1, x2) with analytic gradients. A subclass may implement this instead.

        It avoids autograd's overhead, and sums by row give the mode search an information matrix.

        Parameters
        ----------
        x1, x2, values
            As in `covariance`.

        Returns
        -------
        matrix : Tensor of shape (n, m)
        compute_gradients : callable
            Maps (n, m) weights w to a dict of each row's Σₖ wᵢₖ ∂kᵢₖ / ∂value, of shape (n,) for a
            scalar hyperparameter and (n, size) for a vector.
        """
        raise NotImplementedError

    def build_module(self, inputs: Inputs) -> LinkedModule:
        """Build the GPyTorch kernel. By default it is an adapter of this term's formula.

        Parameters
        ----------
        inputs : Inputs
            As in `defaults`.

        Returns
        -------
        module : gpytorch.kernels.Kernel
        links : list of ParameterLink
            The parameters that each hyperparameter sets. Unless the amplitude sets one, a
            `ScaleKernel` is added for it.
        """
        from bayeskit.kernels.modules.adapters import TermKernel

        defaults = self.defaults(inputs)
        shapes = {key: (len(p),) if isinstance(p, dict) else () for key, p in defaults.items()}
        module = TermKernel(self, shapes, is_analytic=type(self).covariance is Term.covariance)
        return module, [ParameterLink(key, module, f"raw_{key}") for key in defaults]

    def variance(self, x: Tensor, values: Values) -> Tensor:
        """k(x, x) from (..., n, d) to (..., n)."""
        return self.covariance(x[..., None, :], x[..., None, :], values)[..., 0, 0]

    def propose_starts(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """Initial values, as (starts, size), of hyperparameters that a local search would miss."""
        return {}

    def get_standardisation(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray] | None:
        """The shift and scale of each column, if in a GP the formula gets (x − shift) / scale."""
        return None

    def select_columns(self, inputs: Inputs) -> list[int]:
        """The indices of the inputs that this kernel reads."""
        if self.columns is None and not inputs.numeric_indices:
            raise ValueError(f"{self!r} needs a numeric input. For categories use Categorical().")
        if not isinstance(self.columns, tuple):
            return inputs.numeric_indices
        return inputs.locate_columns(self.columns, repr(self), self.accepts_categorical)

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self,)

    def bind_module(self, binder: Binder, inputs: Inputs, has_amplitude: bool) -> Module:
        from bayeskit.kernels.modules.adapters import wrap_module

        (label, prefix), columns = binder.take_label(), self.select_columns(inputs)
        selected, kind = inputs.select(columns), type(self)
        by_key = self._list_hyperparameters(selected, prefix, binder.has_data, has_amplitude)
        has_formula = (kind.covariance, kind.with_slopes) != (Term.covariance, Term.with_slopes)
        module, links = (Term if has_formula else kind).build_module(self, selected)
        is_scaled = all(link.key != "amplitude" for link in links) and any(
            hyperparameter.setting != 1 for hyperparameter in by_key.get("amplitude", ())
        )
        module = wrap_module(
            module,
            None if columns == list(range(len(inputs.names))) else columns,
            self.get_standardisation(selected) if binder.has_data else None,
            is_scaled,
        )
        module.label = label
        if is_scaled:
            links.append(ParameterLink("amplitude", module, "raw_outputscale", power=2))
        for key, hyperparameters in by_key.items():
            binder.append(hyperparameters, [link for link in links if link.key == key])
        return module

    def _list_hyperparameters(
        self, inputs: Inputs, prefix: str, has_data: bool, has_amplitude: bool
    ) -> dict[str, list[Hyperparameter]]:
        starts, by_key = self.propose_starts(inputs) if has_data else {}, {}
        defaults = self.defaults(inputs)
        for key in self.hyperparameters:
            if key not in defaults and (key != "amplitude" or self.amplitude is not None):
                raise ValueError(f"{type(self).__name__}.defaults returns no prior for {key}.")
        for key, default in defaults.items():
            is_vector = isinstance(default, dict)
            priors = default if isinstance(default, dict) else {"": default}
            settings = self._get_settings(key, list(priors), has_data)
            if key == "amplitude" and not has_amplitude and settings == (None,):
                settings = tuple(float(p.quantile(0.5)) for p in priors.values())  # 1, or 1 per sd
            by_key[key] = [
                Hyperparameter(
                    f"{prefix}{key}[{entry}]" if is_vector else prefix + key,
                    prior if (setting := settings[j]) is None else setting,
                    partial(self._validate_setting, key),
                    tuple(starts[key][:, j]) if key in starts else (),
                    is_default=setting is None,
                )
                for j, (entry, prior) in enumerate(priors.items())
            ]
        return by_key

    def _get_settings(
        self, key: str, entries: list[str], has_data: bool
    ) -> tuple[float | Prior | None, ...]:
        """One setting for each entry of the hyperparameter `key`."""
        setting = getattr(self, key) if key in self.hyperparameters else None
        if setting is None and key == "amplitude" and not has_data:
            setting = 1.0
        if not isinstance(setting, tuple):
            return (setting,) * len(entries)
        if len(setting) != len(entries):
            raise ValueError(
                f"{self!r} needs one {key}, or {len(entries)} ({', '.join(entries)}), "
                f"not {len(setting)}."
            )
        return setting

    def _validate_setting(self, key: str, setting: Any) -> float | Prior | None:
        upper = self.upper_bounds.get(key, np.inf)
        if setting is None:
            return None
        if isinstance(setting, Prior):
            return validate_prior(key, setting, upper=upper)
        if isinstance(setting, timedelta | np.timedelta64):
            setting = setting / np.timedelta64(1, "D")  # dates enter a kernel as days
        lower = 0 if key in self.may_be_zero else np.finfo(float).tiny
        if not isinstance(setting, Real) or not lower <= float(setting) < np.inf:
            raise ValueError(
                f"{type(self).__name__}'s {key} must be a positive number or a prior, "
                f"not {setting!r}."
            )
        if float(setting) > upper:
            raise ValueError(f"{key} can be at most {upper:g}, not {setting!r}.")
        return float(setting)


@singledispatch
def as_kernel(kernel: object) -> Kernel:
    """Convert to a `Kernel`. `external` registers the conversion of other libraries' kernels."""
    raise NotImplementedError


as_kernel.register(Kernel, lambda kernel: kernel)


def _get_operands(kernel: object, kind: type[Combination]) -> tuple[Kernel, ...]:
    return kernel.parts if isinstance(kernel, kind) else (as_kernel(kernel),)
