"""The ensemble sampler, for many observations at once."""
