"""Normals, denoising, orientation, outliers and segments at default settings, beside Open3D."""
