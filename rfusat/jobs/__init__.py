"""One short function per command: load, call, save."""
