# Like trainer/ddp, but each device holds only its shard of the weights, gradients and optimizer state.
trainer:
  strategy:
    class_path: lit_bert.FSDP2Strategy
