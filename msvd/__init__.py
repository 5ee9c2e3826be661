"""Multiscale SVD of point clouds."""
