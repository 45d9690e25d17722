# ELECTRA: a small generator fills in the masks, and the model finds the tokens that it changed.
model:
  architecture: {model_type: electra}
pretraining:
  objective: electra
  masking: {rate: 0.15, mask: 0.85, random: 0.0}
  pairs: none
  packing: sentences
  # At variant/modern's rate, the discriminator ends up worse than an untrained model.
  optimizer: {scratch_factor: 1}
