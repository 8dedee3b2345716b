"""The benchmark's protocol, and the paper's experiments on it."""
