"""What `cnn-mr train` and `evaluate` do with photographs and no flags, as a user of timm would write it.

It fits a new head to a frozen network's features, and prints the accuracy on the folder `test`.
"""

import sys
import time
from pathlib import Path
from typing import Any

import timm
import torch
from torchvision.datasets import ImageFolder

name, photographs = sys.argv[1], Path(sys.argv[2])
trunk = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval().to(memory_format=torch.channels_last)
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(trunk))


def features_of(split: str) -> tuple[Any, Any]:
    batches = torch.utils.data.DataLoader(ImageFolder(photographs / split, transform), batch_size=32)
    with torch.no_grad():
        found = [(trunk(images.to(memory_format=torch.channels_last)), labels) for images, labels in batches]
    return torch.cat([features for features, _ in found]), torch.cat([labels for _, labels in found])


features, labels = features_of("train")
head = torch.nn.Linear(features.shape[1], int(labels.max()) + 1)
optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")
penalty = 0.1 * features.var(0).sum() / len(features)


def loss_with_gradient() -> Any:
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(head(features), labels, label_smoothing=0.1)
    loss = loss + penalty / 2 * head.weight.square().sum()
    loss.backward()
    return loss


optimizer.step(loss_with_gradient)
features, labels = features_of("test")
print(time.monotonic(), (head(features).argmax(1) == labels).float().mean().item())
