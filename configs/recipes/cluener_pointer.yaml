# bert-base-chinese + GlobalPointer on CLUENER. Add --data.train train.json --data.val dev.json.
task: tag
model:
  pretrained: google-bert/bert-base-chinese
  head: pointer
data:
  batch_size: 16
trainer:
  max_epochs: 2
