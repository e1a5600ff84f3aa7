"""Sizes past which input is refused. Each lies well above real use."""

MAX_CLASSES = 4096
MAX_FRAME_LENGTH = 65_536
MAX_UNPACKED_BYTES = 16 << 30  # of a file that must be unpacked or parsed whole
