"""The GPyTorch side of the kernels. Importing any of these modules imports GPyTorch."""
