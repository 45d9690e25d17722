# BERT-mini.
model:
  architecture:
    layers: 4
    hidden_size: 256
    heads: 4
    ffn_size: 1024
