"""The Gaussian process engine."""
