# The classic algorithm: tanh, average pooling and squared error, with one exact gradient in each job.
layers:
  - {type: conv, channels: 6, size: 5}
  - tanh
  - average_pool
  - {type: conv, channels: 12, size: 5}
  - tanh
  - average_pool
  - {type: dense, units: classes}
  - sigmoid
loss: squared_error
method: full-batch
full_batch:
  optimizer: rprop
stop: {iterations: 300, target_loss: 0.02}
