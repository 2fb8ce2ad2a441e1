"""The supervisor's side of the task queues: reading them, requeueing tasks and autoscaling."""
