"""The computer that a job runs on: devices, memory, files written safely, progress and worker processes."""
