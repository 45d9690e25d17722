# Four layers of bert-base-chinese on ChnSentiCorp. Add --model.teacher RUN and the data.
task: classify
model:
  pretrained: google-bert/bert-base-chinese
  layers: 4
  lr: 1.0e-4
data:
  batch_size: 16
  max_length: 128
trainer:
  max_steps: 1200  # Two epochs.
  val_check_interval: 200
