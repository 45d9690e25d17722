# word2vec's skip-gram with negative sampling: one static vector for each token.
model:
  architecture: {encoder: static}
pretraining:
  objective: skipgram
  pairs: none
  max_length: 512
  optimizer: {scratch_lr: 1.0e-2, weight_decay: 0.0, eps: 1.0e-9, warmup: 0.01}
