"""Stationary autoregressive processes on rows with gaps, for NumPy draws and for graphs."""
