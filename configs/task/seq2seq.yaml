# Text to text, on one stack under the UniLM mask.
task: seq2seq
