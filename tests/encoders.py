"""Encoders as users write them."""

import torch
from torch import distributed, nn


class MeanMixer(nn.Module):
    def __init__(self, in_width, out_width):
        super().__init__()
        self.linear, self.dropout = nn.Linear(in_width, out_width), nn.Dropout(0.1)

    def forward(self, x, adjacency):
        return self.linear(self.dropout(x + adjacency @ x / adjacency.sum(2, keepdim=True).clamp(min=1)))


class FailsOnRankOne(MeanMixer):
    calls = 0

    def forward(self, x, adjacency):
        self.calls += 1
        if distributed.get_rank() == 1 and self.calls == 3:
            raise ZeroDivisionError("rank one's own error")
        return super().forward(x, adjacency)


class Constant(MeanMixer):
    def forward(self, x, adjacency):
        return 0 * super().forward(x, adjacency) + 1


class Overflows(MeanMixer):
    def forward(self, x, adjacency):
        return torch.exp(1e6 * super().forward(x, adjacency))
