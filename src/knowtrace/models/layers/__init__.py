"""Layers that several models share. A model file imports these and `base`, never another model."""
