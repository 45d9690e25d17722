# Language modelling on a corpus, and the continuation of prompts.
task: lm
