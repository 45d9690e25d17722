# GloVe: static vectors that are fitted to how often two tokens are neighbours.
model:
  architecture: {encoder: static}
pretraining:
  objective: glove
  pairs: none
  context: {window: 10}
  max_length: 2048
  optimizer: {scratch_lr: 2.0e-2, weight_decay: 0.0, eps: 1.0e-9, warmup: 0.01}
