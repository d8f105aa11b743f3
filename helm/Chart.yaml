apiVersion: v2
name: tenure
description: Tenure voters, for applications that need leases with fencing tokens
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
keywords: [lease, leader-election, raft]
