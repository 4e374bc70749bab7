"""The functions on tensors, and the torch ops behind them."""
