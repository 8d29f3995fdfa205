apiVersion: v2
name: omnistage
description: An operator that serves multi-stage models on GPUs, NPUs and XPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
