"""Files and objects in; a labelled matrix, as it is stored, out."""
