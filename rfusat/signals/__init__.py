"""Signal processing that the simulator, the threats and the data share."""
