"""The one transformer and its heads, as plain `nn.Module`s over unpadded tokens."""
