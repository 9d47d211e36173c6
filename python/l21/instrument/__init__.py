"""The interferometer: station layouts, uv coverage, thermal noise and beam."""
