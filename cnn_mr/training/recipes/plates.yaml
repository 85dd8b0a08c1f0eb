# For characters cut from licence plates: small images, in classes of very unequal size.
layers:
  - {type: conv, channels: 32, padding: same}
  - batch_norm
  - relu
  - max_pool
  - {type: conv, channels: 64, padding: same}
  - batch_norm
  - relu
  - max_pool
  - {type: dense, units: 256}
  - batch_norm
  - relu
  - {type: dropout, rate: 0.2}
  - {type: dense, units: classes}
augmentation: {shift: 5%}
local_sgd: {decay: 0.6}
