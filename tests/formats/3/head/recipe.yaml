layers:
- {type: conv, channels: 2, size: 3, stride: 1, padding: same, bias: false, groups: 1,
  dilation: 1}
- {type: batch_norm, id: stem, momentum: 0.1, epsilon: 1.0e-05}
- {type: conv, channels: 2, size: 3, stride: 1, padding: same, bias: true, groups: 1,
  dilation: 1}
- {type: batch_norm, momentum: 0.1, epsilon: 1.0e-05}
- {type: relu, id: branch}
- type: add
  id: sum
  from: [stem, branch]
- type: concat
  from: [sum, input]
- {type: max_pool, size: 2, stride: null, padding: 0, ceil_mode: false, count_padding: true}
- {type: dense, units: classes, rank: null, bias: true}
loss: {type: cross_entropy, label_smoothing: 0.1}
rebalance: true
freeze: all
statistics: live
batch: 32
precision: float32
pipeline: {stages: 1, mode: continuous, micro_batches: auto, cuts: auto}
method: local-sgd
local_sgd:
  inner: {type: adamw, learning_rate: 0.002, beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08,
    weight_decay: 0.1}
  outer: {learning_rate: 1.0, momentum: 0.0}
  epochs: 10
  warm_start: 0
  decay: 0.3
  base_batch: null
  warm_up: 0
  first_layer: 1.0
  clip: null
full_batch:
  optimizer: {type: lbfgs, memory: 20}
codec: float32
truncate: null
learning_rate: null
seed: 0
drop_classes: true
fit_head: true
head_penalty: 1.0
preprocessing: {size: auto, crop: auto, filter: auto, mean: auto, deviation: auto}
augmentation: {shift: 0, crop: 0, flip: false, cutout: 0, resized_crop: 0.0, rotate: 0.0,
  jitter: 0.0, mixup: 0.0}
stop: {iterations: 2, target_loss: null, patience: 10}
