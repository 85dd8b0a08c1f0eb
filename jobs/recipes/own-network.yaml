# A list of layers is a whole recipe:  cnn-mr train DATASET --out RUN --recipe jobs/recipes/own-network.yaml
- {type: conv, channels: 16, size: 3, padding: same}
- relu
- max_pool
- {type: conv, channels: 32, size: 3, padding: same}
- relu
- max_pool
- {type: dense, units: 64}
- relu
- {type: dense, units: classes}
