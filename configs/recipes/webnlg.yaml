# all-MiniLM-L6-v2 + GPLinker on WebNLG. Add --data.train train_triples.json --data.val val_triples.json.
task: relate
model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  lr: 2.0e-4
  head_lr: 3.0e-3
  warmup: 0.05
trainer:
  max_epochs: 13
