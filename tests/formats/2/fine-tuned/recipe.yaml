layers:
- {type: conv, id: stem, maps: 4, size: 3, stride: 1, padding: 1, bias: true, groups: 1,
  dilation: 1}
- {type: hard_swish, id: a}
- {type: conv, id: conv2, maps: 4, size: 3, stride: 1, padding: 2, bias: true, groups: 4,
  dilation: 2}
- {type: layer_norm, id: layer_norm1, epsilon: 1.0e-06}
- {type: gelu, id: b}
- type: multiply
  id: multiply1
  from: [a, b]
- {type: max_pool, id: max_pool1, size: 3, stride: 2, padding: 1, ceil_mode: true,
  count_padding: true}
- {type: global_average_pool, id: global_average_pool1}
- {type: dense, id: dense1, units: classes, rank: null, bias: true}
loss: {type: cross_entropy, label_smoothing: 0.1}
freeze: stem
statistics: frozen
batch: 4
pipeline: {stages: 1, mode: continuous, micro_batches: auto, cuts: auto}
method: local-sgd
local_sgd:
  inner: {type: adamw, rate: 0.01, beta1: 0.0, beta2: 0.999, epsilon: 1.0e-08, weight_decay: 0.05}
  outer: {rate: 1.0, momentum: 0.0}
  passes: 1
  warm_start: 0
  decay: 1.0
  base_batch: null
  warm_up: 0
  first_layer: 0.05
  clip: 1.0
full_batch:
  optimizer: {type: lbfgs, memory: 20}
truncate: null
seed: 0
fit_head: true
preprocessing:
  size: [8, 8]
  crop: 0.875
  filter: auto
  mean: auto
  deviation: auto
augmentation: {shift: 0, crop: 0, flip: false, cutout: 0, resized_crop: 0.0, rotate: 0.0,
  jitter: 0.0, mixup: 0.0}
stop: {iterations: 2, target_loss: null, patience: 10}
