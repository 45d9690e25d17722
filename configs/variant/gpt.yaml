# The first GPT, for task/lm: BERT's block order, and no LayerNorm on the embeddings.
model:
  architecture:
    model_type: openai-gpt
    causal: true
    block_order: post
    embedding_norm: false
    segments: 0
    lm_transform: false
    activation: gelu_tanh
    norm_eps: 1.0e-5
pretraining:
  optimizer: {scratch_lr: 2.5e-4, schedule: cosine}
