# MASS's objective on the one stack, with no separate decoder: hide half of a text, and generate it.
pretraining:
  objective: mass
  masking: {rate: 0.5, unit: token}
  pairs: none
