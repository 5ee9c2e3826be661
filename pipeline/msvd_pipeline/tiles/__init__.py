"""Cutting a cloud into tiles and cells, and answering exact queries across them."""
