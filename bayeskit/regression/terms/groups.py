"""Effects that vary over the levels of a grouping factor."""

from collections.abc import Sequence
from itertools import combinations, product
from operator import add
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayeskit import maths as m
from bayeskit import priors
from bayeskit.design import Encoded, GroupTerm
from bayeskit.inference.prior_resolver import strip_indices
from bayeskit.maths import Value
from bayeskit.regression.model_data import ModelData, Regressor, list_arrays
from bayeskit.regression.terms.base import (
    Arrays,
    FreeVariable,
    LatentTerm,
    Quadratic,
    Recentred,
    TermContext,
    Values,
)
from bayeskit.regression.terms.centring import Centring, describe_origin, get_suffixes

DEFAULT_CORRELATION_PRIOR = priors.LKJ(0.5)
"""For two effects, uniform on the angle between them. Centred effects are often highly correlated,
and a larger eta would inflate the sd of the intercepts at zero."""

type Matrix = list[list[Value]]
"""A small matrix as lists, so that its entries can be scalars or vectors over groups or draws."""


class GroupFeatures(NamedTuple):
    """Each row's level index, and the column that each effect multiplies."""

    codes: Value
    columns: tuple[Regressor, ...]


class GroupEffects(LatentTerm):
    """Each level has effects u = Λ v, with ΛΛᵀ = diag(sd) R diag(sd), and R ~ LKJ or identity.

    The effects multiply the columns Z T, where the `transform` T centres each column on the earlier
    ones. The summary shows T u, the effects of Z itself.
    """

    def __init__(self, term: GroupTerm, index: int, context: TermContext) -> None:
        prefix, resolver = context.prefix, context.resolver
        self.grouping, self.index, self.size = term, index, len(term.names)
        self.level_count = len(term.levels)
        label = f"({' + '.join(term.names)}|{term.factor})"
        self.name, columns = prefix + label, context.encoded.groups[index].Z
        self.reported_effects = [f"{prefix}({name}|{term.factor})" for name in term.names]
        self.reported_sds = [f"{prefix}sd({name}|{term.factor})" for name in term.names]
        self.correlations = {
            (i, j): f"{prefix}cor({term.names[i]},{term.names[j]}|{term.factor})"
            for i, j in combinations(range(self.size), 2)
            if term.correlated
        }
        # A prior on a row of the summary must be on the parameter that is sampled.
        shared_keys = _list_shared_keys(context)
        has_joint_prior = resolver.find_given(*self.correlations.values()) is not None
        movable = [
            not (resolver.find_given(name, *shared_keys) or has_joint_prior)
            for name in self.reported_sds
        ]
        transforms = context.statistics.setdefault("group_transforms", {})
        centring = Centring(term, columns, context.encoded.weights)
        self.transform = transforms.setdefault(label, centring.find_transform(movable))
        suffixes = get_suffixes(self.transform, self.size)
        self.effects = list(map(add, self.reported_effects, suffixes, strict=True))
        scales = context.spread * centring.compute_unit_effects(self.transform)
        self.sds = [
            context.create_bounded(
                name + suffix, priors.HalfStudentT(3, scale), aliases=shared_keys
            )
            for name, suffix, scale in zip(self.reported_sds, suffixes, scales, strict=True)
        ]
        self.given_sds = [sd for sd in self.sds if resolver.find_given(sd.name)]
        if self.transform is not None and not term.correlated:
            self.notes = (describe_origin(self.name, term, self.transform),)
        self.partials: dict[tuple[int, int], FreeVariable] = {}
        if names := [name + max(suffixes) for name in self.correlations.values()]:
            etas = {resolver.resolve(name, DEFAULT_CORRELATION_PRIOR, *names).eta for name in names}
            if len(etas) > 1:
                raise ValueError(f"The correlations of {self.name} share one LKJ prior.")
            # LKJ is a product of Betas on the partial correlations (Lewandowski et al., 2009).
            for (i, j), name in zip(self.correlations, names, strict=True):
                shape = min(etas) + (self.size - 2 - i) / 2
                self.partials[i, j] = FreeVariable(f"{name}_partial", priors.Beta(shape, shape))
        self.latents = [FreeVariable.create_latent(effect, term.levels) for effect in self.effects]
        self.weight_shapes = dict.fromkeys(self.effects, (self.level_count,))
        self.variables = (*self.sds, *self.partials.values(), *self.latents)

    @property
    def structure(self) -> tuple:
        return GroupEffects, self.size, self.grouping.correlated

    def encode_features(self, frame: pd.DataFrame, encoded: Encoded) -> GroupFeatures:
        rows = encoded.groups[self.index]
        matrix = rows.Z if self.transform is None else np.asfortranarray(rows.Z @ self.transform)
        return GroupFeatures(rows.codes, tuple(map(Regressor, matrix.T)))

    def name_features(self, features: GroupFeatures) -> list[str]:
        return [f"{self.name}.codes", *(f"{effect}.Z" for effect in self.effects)]

    def get_codes(self, data: ModelData) -> Value:
        return data.features[self].codes

    def get_columns(self, data: ModelData) -> list[Value]:
        return list_arrays(data.features[self].columns)

    def compute_correlation_factor(self, values: Values) -> Matrix:
        """The Cholesky factor of R, without the zeros of its rows' ends."""
        factor = []
        for j in range(self.size):
            row, remaining = [], 1.0
            for i in range(j):
                share = values[self.partials[i, j].name] if self.partials else 0.5
                row.append((2 * share - 1) * remaining)
                remaining = remaining * 2 * m.sqrt(share * (1 - share))
            factor.append([*row, remaining])
        return factor

    def compute_factor(self, values: Values) -> Matrix:
        """Λ, as a full square."""
        rows = zip(self.sds, self.compute_correlation_factor(values), strict=True)
        return [
            [values[sd.name] * entry if _is_nonzero(entry) else 0.0 for entry in row]
            + [0.0] * (self.size - len(row))
            for sd, row in rows
        ]

    def compute_weights(self, values: Values, constants: None = None) -> dict[str, Value]:
        latents = [values[latent.name] for latent in self.latents]
        effects = (_dot(row, latents) for row in self.compute_factor(values))
        return dict(zip(self.effects, effects, strict=True))

    def compute_contribution(
        self, values: Values, features: GroupFeatures, constants: None = None
    ) -> Value:
        effects = [values[effect][features.codes] for effect in self.effects]
        return _dot(list_arrays(features.columns), effects)

    def compute_loadings(self, values: Values, data: ModelData) -> list[Value]:
        """The derivative of each row's contribution in each entry of its group's v."""
        transposed = zip(*self.compute_factor(values), strict=True)
        return [_dot(self.get_columns(data), column) for column in transposed]

    def compute_variance(self, values: Values, data: ModelData) -> Value:
        """The variance of the contribution over the population of groups."""
        return sum(loading**2 for loading in self.compute_loadings(values, data))

    def compute_information(self, quadratic: Quadratic, features: GroupFeatures) -> Value:
        """Return each group's H, flattened: a matrix, or a tuple of vectors for up to 2 effects."""
        pairs = product(features.columns, repeat=2)
        sums = [
            np.bincount(features.codes, quadratic.curvature * a.X * b.X, self.level_count)
            for a, b in pairs
        ]
        return np.transpose(sums) if self.size > 2 else tuple(sums)

    def recentre(
        self,
        values: Values,
        features: GroupFeatures,
        constants: None,
        information: Value,
        gradient: Value,
        gain: Value,
    ) -> Recentred:
        """In each group v has the precision A = I + ΛᵀHΛ and the mean A⁻¹Λᵀb."""
        noise = [values[latent.name] for latent in self.latents]
        b = [noise[0].zeros_like()[features.codes].inc(z.X * gradient) for z in features.columns]
        if self.size > 2:
            v, pivots = _eliminate(self.compute_factor(values), information.T, b, gain, noise)
        else:
            v, pivots = _solve_small(self.compute_factor(values), information, b, gain, noise)
        latents = {latent.name: entry for latent, entry in zip(self.latents, v, strict=True)}
        return latents, -sum(m.log(pivot).sum() for pivot in pivots) / 2

    def report_effects(self, values: Values) -> dict[str, Value]:
        """Each level's effects, under the names and in the coordinates that users see."""
        effects = self._apply_transform([values[effect] for effect in self.effects])
        return dict(zip(self.reported_effects, effects, strict=True))

    def report_summary(self, values: Values) -> Arrays:
        columns = map(self._apply_transform, zip(*self.compute_factor(values), strict=True))
        factor = list(zip(*columns, strict=True))
        sds = [m.sqrt(_dot(row, row)) for row in factor]
        rows = dict(zip(self.reported_sds, sds, strict=True))
        rows |= {sd.name: values[sd.name] for sd in self.given_sds}
        for (i, j), name in self.correlations.items():
            rows[name] = _dot(factor[i], factor[j]) / (sds[i] * sds[j])
        return rows

    def _apply_transform(self, vector: Sequence[Value]) -> list[Value]:
        if self.transform is None:
            return list(vector)
        return [_dot(row, vector) for row in self.transform.tolist()]


def _list_shared_keys(context: TermContext) -> list[str]:
    """The keys for all group sds of this predictor and of the model, unless a slope has one."""
    taken = set(map(strip_indices, context.resolver.resolved))
    return [key for key in (f"{context.prefix}sd", "sd") if key not in taken]


def _eliminate(factor: Matrix, h: Value, b: list, gain: Value, noise: list) -> tuple[list, list]:
    """Gaussian elimination, on all groups at once, gives each entry of v given the later ones."""
    import pytensor.tensor as pt

    q, steps = len(factor), []
    root = pt.as_tensor([entry for row in factor for entry in row]).reshape((q, q))
    pairs = (root[:, None, :, None] * root[:, None]).reshape((q * q, q * q))
    a = (gain * pairs.T @ h).reshape((q, q, h.shape[1])) + np.eye(q)[..., None]
    right = gain * root.T @ pt.stack(b)
    for j in range(q):
        pivot, multiplier = a[j, j], a[j] / a[j, j]
        steps.append((pivot, multiplier, right[j] / pivot + noise[j] / m.sqrt(pivot)))
        a, right = a - multiplier[:, None] * a[j], right - multiplier * right[j]
    v = pt.zeros((q, h.shape[1]))
    for j, (_, multiplier, offset) in reversed(list(enumerate(steps))):
        v = v[j].set(offset - (multiplier * v).sum(axis=0))
    return [v[j] for j in range(q)], [pivot for pivot, *_ in steps]


def _solve_small(factor: Matrix, h: tuple, b: list, gain: Value, noise: list) -> tuple[list, list]:
    """`_eliminate` written out for one or two effects, which compiles in under half the time."""
    columns = list(zip(*factor, strict=True))

    def compute_entry(i: int, j: int) -> Value:
        pairs = product(columns[i], columns[j])
        return gain * _dot(h, [_dot([one], [other]) for one, other in pairs])

    right, first = [gain * _dot(b, column) for column in columns], 1 + compute_entry(0, 0)
    offset = right[0] / first + noise[0] / m.sqrt(first)
    if len(factor) == 1:
        return [offset], [first]
    multiplier = compute_entry(0, 1) / first
    second = 1 + compute_entry(1, 1) - multiplier * compute_entry(0, 1)
    last = (right[1] - multiplier * right[0]) / second + noise[1] / m.sqrt(second)
    return [offset - multiplier * last, last], [first, second]


def _is_nonzero(entry: Value) -> bool:
    return not (isinstance(entry, float) and entry == 0)


def _dot(left: Value, right: Value) -> Value:
    """Skips known zeros, which keeps the graph small."""
    pairs = zip(left, right, strict=True)
    products = [a * b for a, b in pairs if _is_nonzero(a) and _is_nonzero(b)]
    return sum(products[1:], products[0]) if products else 0.0
