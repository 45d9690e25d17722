# DeBERTa-v3's encoder: disentangled scores replace position embeddings.
model:
  architecture:
    model_type: deberta-v2
    segments: 0
    position_embeddings: false
    position_scores: disentangled
    position_buckets: 256
    max_distance: 512
    norm_eps: 1.0e-7
    pooler_activation: gelu
pretraining:
  masking: {unit: ngram}
  pairs: none
  packing: sentences
