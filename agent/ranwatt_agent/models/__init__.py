"""Models: a bridge for each context of a profile, and the file that keeps them."""

from ranwatt_agent.models.model import Fitted, Model, fit_model
from ranwatt_agent.models.storage import load_model, save_model

__all__ = ["Fitted", "Model", "fit_model", "load_model", "save_model"]
