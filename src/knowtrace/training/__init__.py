"""Batches, devices and the one trainer."""
