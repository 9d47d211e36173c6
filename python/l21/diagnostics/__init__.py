"""Whether posteriors can be trusted, and which are best."""
