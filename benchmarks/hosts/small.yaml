# A network for photographs that is quick enough to leave the cluster's own work in view.
layers:
  - {type: conv, channels: 8, size: 3, stride: 2}
  - batch_norm
  - relu
  - {type: dense, units: 16}
  - relu
  - {type: dense, units: classes}
preprocessing: {size: 32}
local_sgd: {warm_start: 0, epochs: 2}
stop: {iterations: 1}
