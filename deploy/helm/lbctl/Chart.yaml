apiVersion: v2
name: lbctl
description: Highly available virtual IPs, balanced in the kernel, for bare-metal Kubernetes
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
home: https://github.com/lbctl/lbctl
keywords: [loadbalancer, vip, vrrp, bgp, ipvs]
