# albert-base-v2 on MRPC. Add --data.train train.tsv --data.val dev.tsv.
task: classify
model:
  pretrained: albert/albert-base-v2
  lr: 2.0e-5
trainer:
  max_epochs: 2
