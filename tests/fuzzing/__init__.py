"""Fuzz targets. Each takes a seeded `Random` and a scratch folder, runs one case, and raises on a finding."""
