# @package _global_
# A FlashInfer-Bench or SOL-ExecBench definition with its shapes
defaults:
  - override /precision: all
  - override /sizes: from_files

seed: 200

workload:
  name: definition
  _target_: workloads.definition.Definitions
  precisions: [all]
  columns: [fast_p, max_abs_error, matched_ratio, zeros_pass]
  paths: [path]
  path: null # A definition's JSON file, or a folder with one or many
  suite: auto # Whose rules apply: flashinfer or sol; auto goes by the shapes' file
  atol: null # Absolute tolerance, in place of the suite's
  rtol: null # Relative tolerance, in place of the suite's
  matched_ratio: null # Share of values that must be close, in place of the suite's
  zero_outputs: false # Zero the outputs that a solution is handed, within its time
  fixed_range: false # Whether the inputs never have larger values, or ones of the other sign
