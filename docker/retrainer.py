"""A stand-in for a model: weighted least squares on each fold as it clears."""

import sys

import numpy as np

import streamguard as sg

for fold in sg.open(sys.argv[1]).retrains("least-squares"):
    train = fold.train
    scale = np.sqrt(train.weight)
    slopes = np.linalg.lstsq(np.nan_to_num(train.X) * scale[:, None], train.y * scale)[0]
    print(f"fold {fold.number}: {len(train)} rows, slopes {slopes.round(3)}", flush=True)
