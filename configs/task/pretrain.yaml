# Masked-LM and next-sentence pretraining on a corpus.
task: pretrain
