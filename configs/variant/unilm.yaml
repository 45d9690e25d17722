# UniLM: each batch mixes bidirectional, one-way and sequence-to-sequence masks equally.
pretraining:
  objective: unilm
  pairs: nsp
