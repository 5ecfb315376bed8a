"""The mass of each mode, and draws that hold the modes in proportion to it.

The parameter space is partitioned into one region for each mode. The draws of a mode's run that lie
in its own region follow the posterior restricted to that region, whether or not the chains cross
between modes, and bridge sampling gives that region's mass.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from bayeskit.inference.bridge import bridge
from bayeskit.regression.modes import Mode
from bayeskit.regression.target import Target
from bayeskit.regression.terms.base import Arrays

MIN_RETAINED_FRACTION = 0.1
"""A mode whose chains spend less time than this in its region is left to the other modes' runs."""


class Run(NamedTuple):
    """Draws in the coordinates of `target`, as (draws, dimensions), with the chains end to end."""

    target: Target
    z: np.ndarray
    diverging: np.ndarray


@dataclass(frozen=True, eq=False)
class Region:
    """The draws in a mode's region, the log integral of the sampled density over the region, and
    the overlap of the bridge that estimated it."""

    run: Run
    log_mass: float
    overlap: float


def estimate_regions(modes: list[Mode], runs: list[Run], rng: np.random.Generator) -> list[Region]:
    """Partition the parameter space among the modes, and estimate the mass of each region.

    Parameters
    ----------
    modes
        The modes that define the partition.
    runs
        For each mode, the draws of chains that started in it.
    rng
        Generates the draws of the normal proposals.

    Returns
    -------
    list of Region
        One for each mode that retained its chains.
    """
    masks = [_is_in_region(modes, index, run.target, run.z) for index, run in enumerate(runs)]
    fractions = [mask.mean() * (mask.sum() >= 8) for mask in masks]
    if len(modes) > 1 and min(fractions) < MIN_RETAINED_FRACTION:
        kept = np.delete(np.arange(len(modes)), np.argmin(fractions))
        return estimate_regions([modes[i] for i in kept], [runs[i] for i in kept], rng)
    return [
        _estimate_region(modes, index, Run(run.target, run.z[mask], run.diverging[mask]), rng)
        for index, (run, mask) in enumerate(zip(runs, masks, strict=True))
    ]


def mix_regions(
    regions: list[Region], draw_count: int, rng: np.random.Generator
) -> tuple[Arrays, np.ndarray, np.ndarray]:
    """Interleave the regions' draws at random, in proportion to their masses.

    Parameters
    ----------
    regions
        The result of `estimate_regions`.
    draw_count
        The number of draws to return.
    rng
        Determines the interleaving. Each region's draws keep their order.

    Returns
    -------
    values : dict of ndarray
        As from `Target.compute_values`.
    diverging, region_indices : ndarray of shape (draw_count,)
    """
    weights = scipy.special.softmax([region.log_mass for region in regions])
    counts = np.diff(np.rint(np.cumsum(weights) * draw_count), prepend=0).astype(int)
    parts, diverging = [], []
    for region, count in zip(regions, counts, strict=True):
        indices = np.linspace(0, len(region.run.z), count, endpoint=False).astype(int)
        parts.append(region.run.target.compute_values(region.run.z[indices]))
        diverging.append(region.run.diverging[indices])
    region_indices = rng.permutation(np.repeat(np.arange(len(regions)), counts))
    order = np.argsort(np.argsort(region_indices, kind="stable"))
    values = {
        name: np.concatenate([part[name] for part in parts], axis=-1)[..., order]
        for name in parts[0]
    }
    return values, np.concatenate(diverging)[order], region_indices


def _is_in_region(modes: list[Mode], index: int, source: Target, z: np.ndarray) -> np.ndarray:
    if len(modes) == 1:
        return np.ones(len(z), dtype=bool)
    return np.argmax([mode.score_membership(source, z) for mode in modes], axis=0) == index


def _estimate_region(modes: list[Mode], index: int, run: Run, rng: np.random.Generator) -> Region:
    """Half of the draws fit independent normals, and the other half bridge to those."""
    target, (training, bridging) = run.target, np.array_split(run.z, 2)
    mean, sd = training.mean(axis=0), training.std(axis=0).clip(1e-6)

    def evaluate_log_ratio(z: np.ndarray) -> np.ndarray:
        return target.density.gradients(z)[0] - scipy.stats.norm.logpdf(z, mean, sd).sum(axis=1)

    proposals = rng.normal(mean, sd, bridging.shape)
    inside = _is_in_region(modes, index, target, proposals)
    log_ratio, overlap = bridge(
        evaluate_log_ratio(bridging), np.where(inside, evaluate_log_ratio(proposals), -np.inf)
    )
    return Region(run, log_ratio + np.linalg.slogdet(target.basis)[1], overlap)
