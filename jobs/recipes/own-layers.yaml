# The classes are in my_layers.py, beside this file.
layers:
  - {type: conv, channels: 8, size: 3}
  - {type: custom, name: my_layers.PRelu}
  - max_pool
  - {type: dense, units: 64}
  - {type: custom, name: my_layers.Swish, options: {beta: 1.5}}
  - {type: dense, units: classes}
loss: {type: custom, name: my_layers.SquaredHinge}
local_sgd: {warm_start: 100, epochs: 1}
