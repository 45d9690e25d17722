"""From users' files to batches. Nothing here knows of the model."""
