layers:
- {type: conv, maps: 2, size: 3, stride: 1, padding: same, bias: false}
- {type: batch_norm, id: stem, momentum: 0.1, epsilon: 1.0e-05}
- {type: conv, maps: 2, size: 3, stride: 1, padding: same, bias: true}
- {type: batch_norm, momentum: 0.1, epsilon: 1.0e-05}
- {type: relu, id: branch}
- type: add
  id: sum
  from: [stem, branch]
- type: concat
  from: [sum, input]
- {type: max_pool, size: 2, stride: null}
- {type: dense, units: classes, rank: null, bias: true}
loss: {type: cross_entropy, label_smoothing: 0.1}
freeze: stem
statistics: live
batch: 32
pipeline: {stages: 1, mode: continuous, micro_batches: auto, cuts: auto}
method: local-sgd
local_sgd:
  inner: {type: adamw, rate: 0.002, beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08, weight_decay: 0.1}
  outer: {rate: 1.0, momentum: 0.0}
  passes: 1
  warm_start: 3
  decay: 0.3
  base_batch: null
  warm_up: 0
full_batch:
  optimizer: {type: lbfgs, memory: 20}
truncate: null
seed: 0
augmentation: {shift: 0, crop: 0, flip: false, cutout: 0}
stop: {iterations: 2, target_loss: null, patience: 10}
