# bert-base-chinese + GPLinker on CMeIE, with a fifth held out. Add --data.train CMeIE_dev.json.
task: relate
model:
  pretrained: google-bert/bert-base-chinese
data:
  batch_size: 8
  val_share: 0.2
trainer:
  max_epochs: 3
