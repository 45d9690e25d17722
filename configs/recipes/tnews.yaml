# bert-base-chinese on TNEWS. Add --data.train train_few_all.json --data.val dev_few_all.json.
task: classify
model:
  pretrained: google-bert/bert-base-chinese
