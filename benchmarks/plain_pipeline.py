"""Scoring as a notebook would do it: pandas, and the paper's model in eager PyTorch.

python -m benchmarks.plain_pipeline TABLE.csv SCORES.csv

The weights are untrained, which costs the same time.
"""

import sys

import numpy as np
import pandas as pd
import torch
from torch import nn

NOT_FEATURES = ["Unnamed: 0", "Timestamp", "Flow ID", "Source IP", "Destination IP", "SimillarHTTP"]
NOT_FEATURES += ["Fwd Header Length.1", "Inbound", "Protocol", "Label", "act_data_pkt_fwd"]

table = pd.read_csv(sys.argv[1], dtype={"SimillarHTTP": str}).rename(columns=str.strip)
features = table.drop(columns=NOT_FEATURES).replace([np.inf, -np.inf], np.nan).fillna(0)
features = (features - features.mean()) / (features.std() + 1e-9)
rows = torch.from_numpy(features.to_numpy(np.float32, copy=True))
windows = torch.cat([rows[:1].expand(9, -1), rows]).unfold(0, 10, 1).transpose(1, 2)

embedding, positions = nn.Linear(77, 128), torch.randn(10, 128)
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 256, batch_first=True), 2).eval()
head = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 2))
with torch.inference_mode():
    probabilities = torch.empty(len(windows))
    for at in range(0, len(windows), 256):
        hidden = encoder(embedding(windows[at : at + 256].contiguous()) + positions)
        probabilities[at : at + 256] = head(hidden.mean(dim=1)).softmax(dim=1)[:, 1]

scores = table[["Flow ID", "Timestamp"]].assign(attack_probability=probabilities.numpy())
scores.assign(prediction=(scores["attack_probability"] >= 0.5).astype(int)).to_csv(sys.argv[2])
