# ELMo: a two-way LSTM language model, whose layers a task mixes.
model:
  architecture: {encoder: lstm, layers: 2}
pretraining:
  objective: elmo
  pairs: none
