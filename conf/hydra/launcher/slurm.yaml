# A Slurm job with one GPU for each job of the sweep
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 4
timeout_min: 60
array_parallelism: 16
