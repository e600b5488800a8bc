# DeepSpeed ZeRO on several machines that share the model's folder. Run the same command on each, adding its
# --machine_rank and the first machine's --main_process_ip. num_processes counts the GPUs of all of them.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  deepspeed_multinode_launcher: standard
num_machines: 2
num_processes: 16
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: bf16
