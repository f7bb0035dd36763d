"""The multimarginal Schrödinger bridge of Bondar, Gifford, Phan and Halder (arXiv 2310.00604).

It takes and returns arrays, and does no I/O. With three runs of one counter, observed at 0 s and at 1 s:

>>> import numpy as np
>>> clouds = [np.array([[10.0], [20.0], [30.0]]), np.array([[30.0], [40.0], [50.0]])]
>>> bridge = fit(Snapshots(np.array([0.0, 1.0]), clouds))
>>> bridge.predict(0.5).quantiles([0.05, 0.5, 0.95]).ravel()
array([20., 30., 40.])
"""

from ranwatt_agent.bridge.chain import Bridge, Settings, fit
from ranwatt_agent.bridge.marginals import Calibration
from ranwatt_agent.bridge.prediction import Prediction
from ranwatt_agent.bridge.sampling import Series, sampling_interval, snapshot_times, take_snapshots
from ranwatt_agent.bridge.sinkhorn import ConvergenceError, Coupling, couple
from ranwatt_agent.bridge.snapshots import Snapshots

__all__ = [
    "Bridge",
    "Calibration",
    "ConvergenceError",
    "Coupling",
    "Prediction",
    "Series",
    "Settings",
    "Snapshots",
    "couple",
    "fit",
    "sampling_interval",
    "snapshot_times",
    "take_snapshots",
]
