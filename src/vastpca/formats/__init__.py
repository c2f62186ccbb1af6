"""Files and objects in; labelled, oriented sources out."""
