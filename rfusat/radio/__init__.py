"""What is particular to I/Q: channel draws, augmentation and on-air threats."""
