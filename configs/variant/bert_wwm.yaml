# BERT with whole-word masking.
pretraining:
  masking: {unit: word}
  pairs: nsp
