# Reads a line of text (Shi et al. 2017). The convolutions make one step of every four columns.
layers:
  - {type: conv, channels: 16, padding: same}
  - batch_norm
  - relu
  - max_pool
  - {type: conv, channels: 48, padding: same}
  - batch_norm
  - relu
  - max_pool
  - {type: conv, channels: 64, padding: same}
  - batch_norm
  - relu
  - {type: conv, channels: 64, padding: same}
  - batch_norm
  - relu
  - {type: dropout, rate: 0.25}
  - {type: step_dense, units: 128}
  - batch_norm
  - relu
  - {type: gru, units: 64, bidirectional: true}
  - {type: dropout, rate: 0.2}
  - {type: step_dense, units: classes}
loss: ctc
augmentation: {shift: 1, cutout: 8}
local_sgd:
  inner: {type: adamw, learning_rate: 0.003, weight_decay: 0.2}
  warm_start: 1500
  decay: 0.6
