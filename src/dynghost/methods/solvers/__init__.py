"""Compressed sensing: `fista`, `admm` and `iht`, which ask for sparse frames."""
