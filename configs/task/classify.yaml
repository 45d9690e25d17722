# Classification of single texts or pairs.
task: classify
