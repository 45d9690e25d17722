# MiniLM + GlobalPointer on GENIA's nested entities. Add --data.train, and -c head/crf to compare.
task: tag
model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
  head: pointer
data:
  batch_size: 8
trainer:
  max_epochs: 10
