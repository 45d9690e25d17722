"""The stages' programs. Each takes the device as its argument, and records its checks."""
