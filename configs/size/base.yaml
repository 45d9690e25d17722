# BERT-base, the default.
model:
  architecture:
    layers: 12
    hidden_size: 768
    heads: 12
    ffn_size: 3072
