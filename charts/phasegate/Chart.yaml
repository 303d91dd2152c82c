apiVersion: v2
name: phasegate
description: A Kubernetes ingress controller with OpenResty's phase model and cluster-wide limits
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [ingress, gateway, rate-limiting]
