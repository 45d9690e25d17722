# Trains, scores and runs a model that gives each text a vector, for search and similarity.
task: embed
