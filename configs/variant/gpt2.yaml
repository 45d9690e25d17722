# GPT-2, for task/lm: LayerNorm before each sub-layer, byte-level BPE.
model:
  architecture:
    model_type: gpt2
    causal: true
    block_order: pre
    embedding_norm: false
    segments: 0
    lm_transform: false
    activation: gelu_tanh
    norm_eps: 1.0e-5
    positions: 1024
data:
  new_tokenizer: bpe
pretraining:
  optimizer: {scratch_lr: 6.0e-4, betas: [0.9, 0.95], weight_decay: 0.1, schedule: cosine}
