# BERT-tiny from scratch on a corpus of under a million tokens. Add --data.train and --data.val.
task: pretrain
model:
  architecture: {layers: 2, hidden_size: 128, heads: 2, ffn_size: 512}
  lr: 2.0e-3
data:
  vocab_size: 8000
trainer:
  max_epochs: 4
