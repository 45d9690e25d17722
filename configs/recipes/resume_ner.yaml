# bert-base-chinese + CRF on Resume NER. Add --data.train train.char.bmes --data.val dev.char.bmes.
task: tag
model:
  pretrained: google-bert/bert-base-chinese
data:
  max_length: 256
trainer:
  max_epochs: 3
