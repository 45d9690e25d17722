# BERT-large.
model:
  architecture:
    layers: 24
    hidden_size: 1024
    heads: 16
    ffn_size: 4096
