# bert-base-chinese as UniLM, writing a paper's title from its abstract. Add --data.train dev.tsv.
task: seq2seq
model:
  pretrained: google-bert/bert-base-chinese
data:
  val_share: 0.05
trainer:
  max_epochs: 2
