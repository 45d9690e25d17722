# UniLM: bidirectional, left-to-right and sequence-to-sequence rows, a third each, in one batch.
pretraining:
  objective: unilm
  pairs: nsp
