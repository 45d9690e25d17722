# BERT under the lower-triangular mask, for task/lm. Add --model.pretrained to start from one.
model:
  architecture: {causal: true}
