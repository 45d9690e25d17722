# GPT2-ML, for task/lm: its own block order, and dropout only on the sub-layers' outputs.
model:
  architecture:
    model_type: gpt2_ml
    causal: true
    block_order: gpt2_ml
    embedding_norm: true
    segments: 0
    lm_transform: false
    activation: gelu
    norm_eps: 1.0e-5
    positions: 1024
    embedding_dropout: 0.0
    attention_dropout: 0.0
pretraining:
  optimizer: {scratch_lr: 1.0e-4}
