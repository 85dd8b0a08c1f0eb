# A small U-Net (Ronneberger et al. 2015) for masks, which needs no pretrained model. Its scores are at half the size.
layers:
  - {type: conv, channels: 16, stride: 2, padding: 1}
  - batch_norm
  - relu
  - {type: residual, id: half, channels: 16}
  - {type: residual, id: quarter, channels: 32, stride: 2}
  - {type: residual, id: eighth, channels: 64, stride: 2}
  - {type: residual, channels: 96, stride: 2, blocks: 2}
  - {type: upsample, id: up8}
  - {type: concat, from: [up8, eighth]}
  - {type: residual, channels: 48}
  - {type: upsample, id: up4}
  - {type: concat, from: [up4, quarter]}
  - {type: residual, channels: 32}
  - {type: upsample, id: up2}
  - {type: concat, from: [up2, half]}
  - {type: conv, channels: 16, padding: 1}
  - batch_norm
  - relu
  - {type: conv, size: 1, channels: classes}
statistics: live
local_sgd:
  first_layer: 1
