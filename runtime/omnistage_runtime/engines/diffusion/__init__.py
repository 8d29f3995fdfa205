"""Runs a diffusers pipeline as a stage: whole, or some of its encoder, denoiser and decoder."""
