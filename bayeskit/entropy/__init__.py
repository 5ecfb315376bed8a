"""Information measures: of known distributions, from samples, and of a fitted model."""

from bayeskit.entropy.counts import from_counts
from bayeskit.entropy.distributions import (
    conditional_entropy,
    cross_entropy,
    entropy,
    information_content,
    jensen_shannon,
    joint_entropy,
    kl_divergence,
    mutual_information_from_joint,
    perplexity,
)
from bayeskit.entropy.estimate import Estimate, SparseDataWarning
from bayeskit.entropy.fitted import PredictiveEntropy, information_gain, predictive_entropy
from bayeskit.entropy.samples import from_samples, kl_from_samples, mutual_information

__all__ = [
    "Estimate",
    "PredictiveEntropy",
    "SparseDataWarning",
    "conditional_entropy",
    "cross_entropy",
    "entropy",
    "from_counts",
    "from_samples",
    "information_content",
    "information_gain",
    "jensen_shannon",
    "joint_entropy",
    "kl_divergence",
    "kl_from_samples",
    "mutual_information",
    "mutual_information_from_joint",
    "perplexity",
    "predictive_entropy",
]
