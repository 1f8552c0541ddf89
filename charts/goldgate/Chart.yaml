apiVersion: v2
name: goldgate
description: Promotes a LoRA adapter or model only after it clears the baseline on a golden set
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from 1.30.
kubeVersion: ">=1.30.0-0"
