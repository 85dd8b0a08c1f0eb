# A difference is reported by the layers' ids.
- input: [3, 20, 18]
  losses: [cross_entropy, squared_error, focal, sigmoid_focal, binary_cross_entropy, huber]
  layers:
    - {type: conv, channels: 16, size: 5, stride: 2, padding: 2, id: conv}
    - {type: batch_norm, id: batch_norm}
    - {type: relu, id: relu}
    - {type: max_pool, size: 3, stride: 1, padding: 1, id: max_pool}
    - {type: conv, channels: 16, size: 3, padding: 1, groups: depthwise, id: depthwise_conv}
    - {type: layer_norm, id: layer_norm}
    - {type: gelu, id: gelu}
    - {type: scale, id: scale}
    - {type: stochastic_depth, id: stochastic_depth}
    - {type: add, from: [stochastic_depth, max_pool], id: add}
    - {type: conv, channels: 40, size: 3, stride: 2, padding: 1, id: strided_conv}
    - {type: hard_swish, id: hard_swish}
    - {type: global_average_pool, id: global_average_pool}
    - {type: hard_sigmoid, id: hard_sigmoid}
    - {type: multiply, from: [hard_swish, hard_sigmoid], id: channel_gate}
    - {type: conv, channels: 6, size: 3, padding: 1, groups: 2, id: grouped_conv}
    - {type: silu, id: silu}
    - {type: conv, channels: 1, size: 1, id: pointwise_conv}
    - {type: sigmoid, id: sigmoid}
    - {type: multiply, from: [silu, sigmoid], id: pixel_gate}
    - {type: concat, from: [pixel_gate, silu], id: concat}
    - {type: shuffle, groups: 3, id: shuffle}
    - {type: slice, start: 1, channels: 10, id: slice}
    - {type: relu6, id: relu6}
    - {type: average_pool, id: average_pool}
    - {type: dropout, id: dropout}
    - {type: tanh, id: tanh}
    - {type: dense, units: classes, id: dense}
- input: [2, 4, 17]
  losses: [ctc]
  layers:
    - {type: rnn, units: 8, bidirectional: true, id: rnn}
    - {type: lru, units: 8, rank: 4, id: lru}
    - {type: gru, units: 8, id: gru}
    - {type: step_dense, units: classes, id: step_dense}
- input: [3, 12, 24]
  losses: [{type: pixel_cross_entropy, alpha: [1, 0.5, 2, 1, 1], dice: 0.5}]
  layers:
    - {type: conv, channels: classes, size: 12, stride: 12, id: scores}
    - {type: upsample, mode: nearest, id: nearest_upsample}
    - {type: upsample, factor: 3, id: bilinear_upsample}
