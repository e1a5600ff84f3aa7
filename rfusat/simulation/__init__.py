"""The MSR generator and its two back ends."""
