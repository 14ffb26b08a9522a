"""Pipelines, from raw heads to detections. Random calls of every kernel are in test_variants.py."""
