# The fastest settings found for size/tiny. Put -c variant/modern first, and add --data.train.
task: pretrain
model:
  architecture: {layers: 2, hidden_size: 128, heads: 2, ffn_size: 512}
  lr: 3.0e-3
data:
  max_length: 128
  batch_tokens: 2048
