# bert-base-chinese + CRF on CLUENER. Add --data.train train.json --data.val dev.json.
task: tag
model:
  pretrained: google-bert/bert-base-chinese
data:
  batch_size: 32
trainer:
  max_epochs: 2
