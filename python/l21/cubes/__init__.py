"""Boxes, suites of simulated cubes, and the ways onto a grid."""
