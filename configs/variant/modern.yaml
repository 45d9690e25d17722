# ModernBERT: rotary positions, local and global layers, a gated feed-forward layer, no biases.
model:
  architecture:
    model_type: modernbert
    positions: 8192
    segments: 0
    rotary: halves
    rotary_base: 160000.0
    window: 64
    global_every: 3
    local_rotary_base: 10000.0
    gated: true
    block_order: pre
    first_norm: false
    norm_eps: 1.0e-5
    attention_bias: false
    ffn_in_bias: false
    ffn_out_bias: false
    norm_bias: false
    transform_bias: false
    head_transform: true
    classifier_pooling: mean
    dropout_places: modernbert
    hidden_dropout: 0.0
    attention_dropout: 0.0
data:
  new_tokenizer: bpe
pretraining:
  masking: {rate: 0.3}
  pairs: none
  packing: sentences
  # Of the settings that were tried, these reached the lowest held-out loss in equal time.
  max_length: 128
  optimizer: {scratch_factor: 5, betas: [0.9, 0.98], schedule: wsd}
