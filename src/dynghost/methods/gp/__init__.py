"""`gp`: the posterior of a Gaussian process in space and time. docs/methods.md has the maths."""

from dynghost.methods.gp.method import GaussianProcess

__all__ = ["GaussianProcess"]
