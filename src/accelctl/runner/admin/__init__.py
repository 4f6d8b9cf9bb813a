"""What `accelctl gres` does on the machines of a cluster."""
