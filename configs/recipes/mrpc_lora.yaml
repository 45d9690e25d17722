# bert-base-uncased on MRPC, with LoRA. Add --data.train train.tsv --data.val dev.tsv.
task: classify
model:
  pretrained: google-bert/bert-base-uncased
  lora: 8
