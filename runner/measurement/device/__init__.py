"""What the hardware says of itself: NVML, CUPTI, memory, limits and counters."""
