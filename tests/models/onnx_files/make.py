"""Writes the ONNX files beside it, and PyTorch's answers. It needs torch and onnxscript."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent


class ChannelsLastBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.widen, self.narrow = nn.LayerNorm(8, eps=1e-3), nn.Linear(8, 12), nn.Linear(12, 8)
        self.factor = nn.Parameter(torch.ones(8, 1, 1))

    def forward(self, x):
        y = self.narrow(functional.gelu(self.widen(self.norm(x.permute(0, 2, 3, 1)))))
        return x + self.factor * y.permute(0, 3, 1, 2)


class Network(nn.Module):
    """A piece of each of GoogLeNet, MobileNet, EfficientNet, DenseNet and ConvNeXt."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU6())
        self.depthwise, self.gate = nn.Conv2d(4, 4, 3, padding=(2, 1), dilation=(2, 1), groups=4), nn.Conv2d(4, 4, 1)
        self.norm, self.block = nn.BatchNorm2d(8), ChannelsLastBlock()
        self.head = nn.Sequential(nn.Dropout(0.25), nn.Linear(32, 5))

    def forward(self, x):
        x = torch.cat([x[:, channel].unsqueeze(1) * (0.5 + channel) - 0.1 * channel for channel in range(3)], 1)
        x = functional.max_pool2d(self.stem(x), 3, 2, ceil_mode=True)
        y = functional.silu(self.depthwise(x))
        y = y * functional.hardsigmoid(self.gate(y.mean((2, 3), keepdim=True))).expand_as(y)
        x = self.block(functional.hardswish(self.norm(torch.cat([x, y], 1))))
        x = functional.avg_pool2d(x, 3, 3, 1)
        return self.head(x.reshape(x.size(0), -1))


def main():
    torch.manual_seed(0)
    network, pixels = Network().eval(), torch.randint(256, (3, 3, 12, 14), dtype=torch.uint8)
    for name, array in network.state_dict().items():
        if array.is_floating_point():
            array.uniform_(*((0.5, 1.5) if name.endswith("running_var") else (-0.7, 0.7)))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = (pixels / 255 - mean) / deviation
    np.savez(HERE / "answers.npz", pixels=pixels, logits=network(x).detach())
    open_batch = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    exports = {
        "script": {"dynamo": False},
        "script_11": {"dynamo": False, "opset_version": 11, "do_constant_folding": False, **open_batch},
        "dynamo": {"dynamo": True, "dynamic_shapes": ({0: torch.export.Dim("batch")},)},
        "dynamo_unoptimised": {"dynamo": True, "optimize": False},
    }
    for name, options in exports.items():
        torch.onnx.export(network, (x,), path := HERE / f"{name}.onnx", **options)
        # Stack traces are most of a file, and name this machine's folders.
        model = onnx.load(path, load_external_data=False)
        for owner in (model.graph, *model.graph.node):
            kept = [entry for entry in owner.metadata_props if entry.key.endswith("name_scopes")]
            owner.ClearField("metadata_props")
            owner.metadata_props.extend(kept)
        path.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
