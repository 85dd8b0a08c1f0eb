# Pairs of 3×3 convolutions, after VGG (Simonyan and Zisserman 2015), with batch normalisation.
layers:
  - {type: conv, channels: 32, padding: same}
  - batch_norm
  - relu
  - {type: conv, channels: 32, padding: same}
  - batch_norm
  - relu
  - max_pool
  - {type: conv, channels: 64, padding: same}
  - batch_norm
  - relu
  - {type: conv, channels: 64, padding: same}
  - batch_norm
  - relu
  - max_pool
  - {type: dropout, rate: 0.2}
  - {type: dense, units: 128}
  - batch_norm
  - relu
  - {type: dropout, rate: 0.2}
  - {type: dense, units: classes}
augmentation: {shift: 5%}
local_sgd:
  inner: {type: adamw, learning_rate: 0.002, weight_decay: 0.1}
  decay: 0.6
stop: {iterations: 12}
