"""The public API: simulate, reconstruct, evaluate."""
