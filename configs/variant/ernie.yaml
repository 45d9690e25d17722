# ERNIE 1.0: entities and phrases are masked whole. Add --pretraining.masking.lexicon for your own.
model:
  architecture: {model_type: ernie, activation: relu, positions: 513}
pretraining:
  masking: {unit: entity}
  pairs: nsp
