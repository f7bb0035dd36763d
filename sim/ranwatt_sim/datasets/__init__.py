"""Measurements that users bring: their readers, their replay, and the fit of a platform to them."""
