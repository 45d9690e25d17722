# One process for each device: every GPU by default, or --trainer.devices N (on CPUs too).
trainer:
  strategy: ddp
