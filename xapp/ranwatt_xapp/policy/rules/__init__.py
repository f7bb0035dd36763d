"""Safety rules that do not depend on the models being right. Each keeps knobs in a range, and says why."""
