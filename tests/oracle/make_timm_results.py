"""Writes timm.json.gz: what timm makes of a picture with narrow members of each family, and their tensors' shapes.

Run it with a Python that has timm: python -m tests.oracle.make_timm_results
"""

import gzip
import json

import timm
import torch
from timm.models import efficientnet, mobilenetv3
from timm.models.convnext import ConvNeXt
from timm.models.resnet import BasicBlock, Bottleneck, ResNet

from tests.oracle.timm_models import LABEL, RESULTS, SETTINGS, picture, projection, tensors_of

SIZES = {"layers": (1, 2, 1, 1), "num_classes": 7}
MODELS = {
    "resnet18": lambda: ResNet(BasicBlock, channels=(8, 16, 16, 24), **SIZES),
    "resnet50": lambda: ResNet(Bottleneck, channels=(4, 4, 8, 8), **SIZES),
    "resnext50_32x4d": lambda: ResNet(Bottleneck, channels=(4, 4, 8, 8), cardinality=2, base_width=32, **SIZES),
    "mobilenetv3_large_100": lambda: mobilenetv3._gen_mobilenet_v3("mobilenetv3_large_100", 0.2, num_classes=7),
    "mobilenetv3_small_100": lambda: mobilenetv3._gen_mobilenet_v3("mobilenetv3_small_100", 0.3, num_classes=7),
    "efficientnet_b0": lambda: efficientnet._gen_efficientnet("efficientnet_b0", 0.15, 0.6, num_classes=7),
    "convnext_tiny": lambda: ConvNeXt(depths=(1, 1, 2, 1), dims=(8, 16, 16, 24), num_classes=7),
}

results = {}
for architecture, build in MODELS.items():
    model = build().double().eval()
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    model.load_state_dict({name: torch.from_numpy(array) for name, array in tensors_of(shapes).items()})
    maps = model.forward_features(timm.data.create_transform(**SETTINGS)(picture())[None].double())
    scores, weighted = model.forward_head(maps), []
    for own in scores[0]:
        [gradient] = torch.autograd.grad(own, maps, retain_graph=True)
        weighted.append((maps * gradient.mean((2, 3), keepdim=True)).sum(1)[0].relu())
    torch.nn.functional.cross_entropy(scores, torch.tensor([LABEL])).backward()
    results[architecture] = {
        "shapes": shapes,
        "probabilities": scores.softmax(1)[0].tolist(),
        "embedding": model.forward_head(maps, pre_logits=True)[0].tolist(),
        "grad_cam": [(own / (own.max() or 1)).tolist() for own in weighted],
        "gradients": {name: projection(own.grad.numpy()) for name, own in model.named_parameters()},
    }
RESULTS.write_bytes(gzip.compress(json.dumps(results).encode(), mtime=0))
