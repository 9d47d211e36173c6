"""Cubes from users' files. Each format says what its files hold, as a Source; the rest is shared."""
