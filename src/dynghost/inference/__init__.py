"""The Gaussian posterior of any measurements: fit, solve and check. docs/methods.md derives it."""
