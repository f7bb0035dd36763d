"""Fits, stores and queries models of a program's counters and run times."""

from ranwatt_agent.models.fitted import Fitted
from ranwatt_agent.models.model import Model, fit_model
from ranwatt_agent.models.storage import load_model, save_model
from ranwatt_agent.models.unprofiled import Unprofiled

__all__ = ["Fitted", "Model", "Unprofiled", "fit_model", "load_model", "save_model"]
