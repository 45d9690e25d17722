# Masked-LM pretraining on a corpus, by default with BERT's objective.
task: pretrain
