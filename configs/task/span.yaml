# Extractive question answering.
task: span
