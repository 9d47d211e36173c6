"""Above both halves: the study file and the chain of steps."""
