"""`lit-bert serve`: one thread speaks HTTP, and another runs the model on packed batches."""
