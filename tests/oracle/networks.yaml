# The networks of make_results.py, as recipes.
chain:
  layers:
  - {type: conv, channels: 3, padding: 2}
  - tanh
  - {type: average_pool, stride: 1}
  - {type: conv, channels: 4, stride: 2, padding: 1}
  - relu
  - max_pool
  - {type: dense, units: 6}
  - sigmoid
  - {type: dense, units: classes}
  local_sgd: &momentum
    inner: {type: sgd, learning_rate: 0.05, momentum: 0.9, weight_decay: 0.01}

branches:
  layers:
  - {type: conv, channels: 3, padding: same, id: stem}
  - {type: conv, channels: 3, padding: same}
  - {type: relu, id: branch}
  - {type: add, from: [stem, branch], id: sum}
  - {type: concat, from: [sum, input, stem]}
  - {type: dense, units: classes}
  local_sgd: &adamw
    inner: {type: adamw, learning_rate: 0.01, epsilon: 0.001, weight_decay: 0.1}

residual:
  layers: &residual
  - {type: conv, channels: 4, padding: same}
  - batch_norm
  - relu
  - {type: residual, channels: 4, stride: 2, blocks: 2}
  - global_average_pool
  - {type: dense, units: classes}
  local_sgd:
    inner: {type: sgd, learning_rate: 0.05, momentum: 0.9, weight_decay: 0.01, nesterov: true}

frozen statistics: {layers: *residual, statistics: frozen, local_sgd: *adamw}

frozen layers: {layers: *residual, freeze: add1, local_sgd: *momentum}

text:
  layers:
  - {type: conv, channels: 2, padding: same}
  - relu
  - {type: gru, units: 3, bidirectional: true}
  - {type: step_dense, units: classes}
  loss: ctc
  local_sgd: *adamw

masks:
  layers:
  - {type: conv, channels: 3, size: 2, stride: 2}
  - {type: tanh, id: fine}
  - {type: conv, channels: 3, stride: 3, id: coarse}
  - tanh
  - {type: upsample, factor: 3, id: smooth}
  - {type: upsample, factor: 3, mode: nearest, from: coarse, id: blocks}
  - {type: add, from: [smooth, blocks, fine]}
  - tanh
  - {type: conv, channels: classes, stride: 2, padding: 1}
  loss: {type: pixel_cross_entropy, alpha: [1, 0.3, 2, 1.5], dice: 0.6}
  local_sgd: *adamw
