# RoFormer: rotary positions replace position embeddings.
model:
  architecture: {model_type: roformer, rotary: adjacent, positions: 1536, pooler_activation: gelu}
pretraining:
  masking: {unit: word}
  pairs: none
  packing: sentences
