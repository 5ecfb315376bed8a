"""The solvers of a GP at fixed hyperparameters. Each implements `base.GPSolver`."""
