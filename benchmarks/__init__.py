"""Speed and accuracy beside other libraries. Run `make bench`."""
