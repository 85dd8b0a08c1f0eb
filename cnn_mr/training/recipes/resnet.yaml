# ResNet for 32×32 images (He et al. 2016). With n blocks in each stage it has 6n + 2 layers: this is ResNet-20.
layers:
  - {type: conv, channels: 16, padding: same}
  - batch_norm
  - relu
  - {type: residual, channels: 16, blocks: 3}
  - {type: residual, channels: 32, stride: 2, blocks: 3}
  - {type: residual, channels: 64, stride: 2, blocks: 3}
  - global_average_pool
  - {type: dense, units: classes}
augmentation: {crop: 12.5%, flip: true}
local_sgd:
  inner: {type: sgd, learning_rate: 0.1, weight_decay: 0.0005}
  warm_up: 100
  epochs: 1
  decay: 0.6
stop: {iterations: 60, patience: null}
