"""Devices, precision, chunks, replay and ranks: how work is laid out on a machine."""
