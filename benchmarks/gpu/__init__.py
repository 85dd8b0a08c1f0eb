"""`make gpu-check` and `make gpu-compile`."""
