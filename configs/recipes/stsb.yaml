# roberta-base on STS-B. Add --data.train train.tsv --data.val dev.tsv.
task: classify
model:
  pretrained: FacebookAI/roberta-base
trainer:
  max_epochs: 2
