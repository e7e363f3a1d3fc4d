# The server hands a task straight to the worker that caused it, which saves a round trip a step.
system.enableActivityEagerExecution:
  - value: true
system.enableEagerWorkflowStart:
  - value: true
# With the default rate, each activity can wait about 100 ms to be dispatched.
history.transferProcessorMaxPollRPS:
  - value: 1000
# A blocked Run goes on soon after its code comes back.
history.workflowTaskRetryMaxInterval:
  - value: 1s
# A Run continues as new after each code phase, which the default delays by up to a second.
history.workflowIdReuseMinimalInterval:
  - value: 0s
# Otherwise a task can go to the last poll of a worker that has closed, and waits there until it times out.
frontend.enableCancelWorkerPollsOnShutdown:
  - value: true
