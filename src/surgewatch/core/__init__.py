"""What goes into the detector (`flow`) and what comes out of it (`incident`)."""
