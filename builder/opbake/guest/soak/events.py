"""What the watchdog and the host both need to know."""

EVENT_MARK = "[opbake:soak] "
# In the order that a rank passes through them within one step. The first two come only before step 1.
PHASES = ("importing", "setting up", "forward", "backward", "optimizer", "all-reduce", "finishing")
FEWEST_STEPS = 60
MOST_SAMPLES = 200
MAX_TEXT_BYTES = 256 << 10
MONITOR_SECONDS = 4
# Training never calls this op, so the soak gives it work of its own.
SHM_COMM = "deepspeed_shm_comm"
