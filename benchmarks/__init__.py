"""`make bench`: each figure is measured beside its peer, in turns, in one run."""
