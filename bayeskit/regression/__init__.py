"""The regression engine: PyMC graphs, sampled by nutpie."""
