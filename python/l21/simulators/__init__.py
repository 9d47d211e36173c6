"""Forward models that turn parameters into cubes."""
