"""The controller: it decides where claims go and routes objects to their nodes."""
