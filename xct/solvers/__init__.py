"""Reconstructions that several methods build on."""
