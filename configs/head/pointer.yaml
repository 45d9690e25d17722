# For tag: GlobalPointer, which scores every span, so entities may overlap.
model:
  head: pointer
