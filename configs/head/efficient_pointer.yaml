# For tag: GlobalPointer with one query and key for all types, so it has fewer weights.
model:
  head: efficient_pointer
