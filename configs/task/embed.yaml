# Vectors for texts, from --model.pretrained. For predict only.
task: embed
