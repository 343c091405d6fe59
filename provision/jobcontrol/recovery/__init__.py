"""`run --recover`: bring a job back after a preemption or a crash."""
