"""Summary statistics, and the one piece of code that turns cubes into features."""
