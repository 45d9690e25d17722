# bert-base-chinese + CRF on People's Daily, for the PKU bakeoff. Add --data.train 199801.txt.
task: segment
model:
  pretrained: google-bert/bert-base-chinese
data:
  val_share: 0.03
trainer:
  max_epochs: 1
