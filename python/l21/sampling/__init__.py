"""An ensemble sampler that advances many observations in each call of the likelihood."""
