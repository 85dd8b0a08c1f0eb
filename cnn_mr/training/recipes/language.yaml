# Predicts each character of a running text from those before it. The first layer is an embedding.
layers:
  - {type: step_dense, units: 32}
  - {type: gru, units: 256}
  - {type: dropout, rate: 0.15}
  - {type: gru, units: 256}
  - {type: dropout, rate: 0.15}
  - {type: step_dense, units: classes}
batch: 16
local_sgd:
  inner: {type: adamw, learning_rate: 0.004, beta2: 0.99}
  decay: 0.8
stop: {iterations: 14}
