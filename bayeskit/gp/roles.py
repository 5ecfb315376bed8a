"""The role of each coordinate of a point, and the kernel term that it belongs to, by its name."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayeskit.gp.hyperparameters import HyperparameterSpace
from bayeskit.gp.target import Target
from bayeskit.inference.optimization import Mode


@dataclass(frozen=True, eq=False)
class TermRoles:
    """Masks over the coordinates. `is_periodic` holds for a fixed period too."""

    is_member: np.ndarray
    is_scale: np.ndarray
    is_amplitude: np.ndarray
    is_period: np.ndarray
    is_periodic: bool

    def exchange_with(self, other: TermRoles) -> np.ndarray | None:
        """The permutation that exchanges two terms' scales and amplitudes, if they have as many."""
        permutation = np.arange(len(self.is_member))
        pairs = [(self.is_scale, other.is_scale), (self.is_amplitude, other.is_amplitude)]
        if self.is_member.sum() == other.is_member.sum():
            pairs.insert(0, (self.is_member, other.is_member))
        for first, second in pairs:
            if first.sum() != second.sum():
                return None
            permutation[first], permutation[second] = np.flatnonzero(second), np.flatnonzero(first)
        return permutation


class Roles:
    """Masks over the coordinates of `space`, for all of them and for each term of the kernel."""

    def __init__(self, space: HyperparameterSpace) -> None:
        parts = [name.partition("[")[0].rpartition(".") for name in space.names]
        all_labels, _, all_keys = map(np.array, zip(*parts, strict=True))
        labels, keys = all_labels[space.is_free], all_keys[space.is_free]
        self.is_scale, self.is_noise = np.char.endswith(keys, "lengthscale"), keys == "sigma"
        periodic_labels = all_labels[np.char.startswith(all_keys, "period")]
        masks = {label: (labels == label) & ~self.is_noise for label in labels[~self.is_noise]}
        self.terms = [
            TermRoles(
                mask,
                mask & self.is_scale,
                mask & (keys == "amplitude"),
                mask & np.char.startswith(keys, "period"),
                label in periodic_labels,
            )
            for label, mask in masks.items()
        ]
        self.distance_terms = [t for t in self.terms if t.is_scale.any() and not t.is_periodic]


def order_exchangeable_terms(target: Target, mode: Mode) -> Mode:
    """Of terms that can be exchanged at no cost, give the earlier one the longer lengthscale."""
    for first, second in combinations(Roles(target.space).distance_terms, 2):
        point, permutation = mode.point, first.exchange_with(second)
        if permutation is None or point[first.is_scale].sum() >= point[second.is_scale].sum():
            continue
        if abs(target.evaluate_log_posterior(point[None, permutation])[0] - mode.value) < 1e-3:
            covariance = mode.covariance[np.ix_(permutation, permutation)]
            mode = Mode(point[permutation], mode.value, covariance, mode.converged)
    return mode
