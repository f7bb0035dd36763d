apiVersion: v2
name: ranwatt
description: An O-RAN xApp that learns to cut a virtualized base station's power
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
