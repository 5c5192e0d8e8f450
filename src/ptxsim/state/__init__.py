"""What a running kernel holds: its threads, registers, memory and asynchronous jobs."""
