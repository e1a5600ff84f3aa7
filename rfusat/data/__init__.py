"""Datasets: the type, the readers, the splits and the HDF5 format."""
