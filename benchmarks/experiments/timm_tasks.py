"""Tags or an angle as a user of timm would learn them: timm_tasks.py MODEL TABLE TASK SIZE all|head.

It trains on all of the table's training split, and prints the macro F1 or R² of its test split.
"""

import csv
import sys
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torchvision import transforms

EPOCHS, BATCH = 5, 32
name, table, task, size, layers = sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), sys.argv[5]
torch.manual_seed(0)
_, *rows = csv.reader(table.read_text().splitlines())
is_test, are_tags = torch.tensor([split == "test" for *_, split in rows]), task == "multi-label"
if are_tags:
    tags = sorted({tag for _, label, _ in rows for tag in label.split("|")})
    targets = torch.tensor([[float(tag in label.split("|")) for tag in tags] for _, label, _ in rows])
else:
    targets = torch.tensor([[float(label)] for _, label, _ in rows])
    targets = (targets - targets[~is_test].mean()) / targets[~is_test].std()
loss_of = torch.nn.BCEWithLogitsLoss() if are_tags else torch.nn.MSELoss()
model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=targets.shape[1] * (layers == "all"))
model = model.to(memory_format=torch.channels_last)
plain = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size)})
varied = transforms.Compose(
    [transforms.RandomResizedCrop(size, (0.5, 1)), transforms.RandomHorizontalFlip(), *plain.transforms[2:]]
)


def images(numbers: Any, transform: Any) -> Any:
    batch = torch.stack([transform(Image.open(table.parent / rows[number][0])) for number in numbers])
    return batch.to(memory_format=torch.channels_last)


def outputs(chosen: Any) -> Any:
    with torch.no_grad():
        return torch.cat([model.eval()(images(part, plain)) for part in chosen.nonzero()[:, 0].split(BATCH)])


def fine_tuned() -> Any:
    torch.nn.init.zeros_(model.get_classifier().weight)  # timm's own first weights are far too large for a few outputs.
    training = (~is_test).nonzero()[:, 0]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * len(training.split(BATCH)))
    for _ in range(EPOCHS):
        for part in training[torch.randperm(len(training))].split(BATCH):
            optimizer.zero_grad()
            loss_of(model.train()(images(part, varied if are_tags else plain)), targets[part]).backward()
            optimizer.step()
            schedule.step()
    return outputs(is_test)


def with_fitted_head() -> Any:
    features = outputs(~is_test)
    head = torch.nn.Linear(features.shape[1], targets.shape[1])
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")
    penalty = 0.1 * features.var(0).sum() / targets[~is_test].numel()

    def loss_with_gradient() -> Any:
        optimizer.zero_grad()
        loss = loss_of(head(features), targets[~is_test]) + penalty / 2 * head.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(loss_with_gradient)
    return head(outputs(is_test)).detach()


scores, true = fine_tuned() if layers == "all" else with_fitted_head(), targets[is_test]
if are_tags:
    print((2 * ((scores > 0) * true).sum(0) / ((scores > 0).sum(0) + true.sum(0))).mean().item())
else:
    print((1 - (scores - true).square().sum() / (true - true.mean()).square().sum()).item())
