"""One job: workers, time-outs, restarts and the GPU lock. Only workers load torch."""
