"""The autoscaler's decisions: `sources` says whom to ask, `figures` reads the answers, `scaler` decides."""
