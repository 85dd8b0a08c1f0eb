# LeNet-5 (LeCun et al. 1998) with ReLU and max pooling: 61,706 weights on 28×28 images of 10 classes.
layers:
  - {type: conv, channels: 6, size: 5, padding: 2}
  - relu
  - max_pool
  - {type: conv, channels: 16, size: 5, padding: auto}
  - relu
  - max_pool
  - {type: dense, units: 120}
  - relu
  - {type: dense, units: 84}
  - relu
  - {type: dense, units: classes}
augmentation: {shift: 10%}
