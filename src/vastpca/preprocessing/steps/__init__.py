"""One file a step. Every `Step` defined in this package is found, and runs by its `order`."""
