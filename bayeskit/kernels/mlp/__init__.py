"""The kernel of an infinitely wide network. `bayeskit.gp.mlp` exports the public names."""
