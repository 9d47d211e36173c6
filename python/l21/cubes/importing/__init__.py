"""From a folder of cubes and a table of parameters to a Suite."""
