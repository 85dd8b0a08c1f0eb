# A perceptron with two hidden layers.
layers:
  - {type: dense, units: 256}
  - relu
  - {type: dense, units: 128}
  - relu
  - {type: dense, units: classes}
augmentation: {shift: 5%}
local_sgd:
  inner: {type: adamw, learning_rate: 0.001}
