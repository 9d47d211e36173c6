"""Neural density estimators and their training."""
