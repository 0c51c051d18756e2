# @package _global_
# Scaled dot-product attention: torch's back ends, and with precision=fp8 our 8-bit kernel
defaults:
  - override /precision: bf16
  - override /sizes: attention_image

workload:
  name: attention
  _target_: workloads.attention.Attention
  axes: [batch, heads, kv_heads, queries, keys, width]
  precisions: [fp8, bf16, fp16]
  columns: [computes_in]
  causal: null # Whether query i sees only keys 0 to i. By default as the preset says, else false.
  outliers: true # Outlier channels and an offset in the keys, as in trained models. false is Gaussian.
