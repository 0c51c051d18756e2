# @package _global_
# Calls back to back, long enough for the power cap to act
cache: warm
iterations:
  policy: sustained
  seconds: 2.0 # Time under load per implementation
