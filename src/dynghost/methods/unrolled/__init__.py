"""`unrolled`: a learned prior around the known physics. docs/methods.md has the design."""
