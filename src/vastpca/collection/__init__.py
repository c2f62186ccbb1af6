"""Any number of inputs as one oriented, joined and annotated dataset."""
