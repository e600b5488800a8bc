# DeepSpeed ZeRO on the GPUs of one machine. Choose another stage with --zero_stage.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
num_machines: 1
num_processes: 8
mixed_precision: bf16
