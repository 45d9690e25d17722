# The Chinese RoBERTa: BERT's layout and vocabulary, whole words, no pair objective.
pretraining:
  masking: {unit: word}
  pairs: none
  packing: sentences
