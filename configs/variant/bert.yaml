# BERT, the default. A fine-tuning task takes the architecture and leaves the objective.
model:
  architecture:
    segments: 2
    activation: gelu
    norm_eps: 1.0e-12
pretraining:
  masking:
    rate: 0.15
    mask: 0.8
    random: 0.1
    # copies: 10  # The static masks of the original. By default each epoch has new ones.
  pairs: nsp
