# 1, 3 or 5 voters.
replicas: 3

# `make image` builds it. Push it to a registry that the cluster can pull from.
image:
  repository: tenure
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# When to run the Job that forms the cluster: onInstall, never, or now, which is on upgrades too.
form: onInstall

# A Secret whose key `secret` has 32 random characters or more. The chart makes one if this is empty.
existingSecret: ""

clusterDomain: cluster.local

persistence:
  size: 2Gi
  # The cluster's default, if empty.
  storageClass: ""

# Each pod counts as a host of its own. With `preferred`, one Kubernetes node may take a majority down with it.
antiAffinity: required
topologyKey: kubernetes.io/hostname

# No CPU limit: a throttled voter misses heartbeats.
resources:
  requests: { cpu: 100m, memory: 128Mi }
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}

# text or json.
logFormat: text

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the API, besides this namespace's pods with the label RELEASE-client: "true".
  clients: []

relay:
  enabled: false
  # Its DNS name, for nodes inside and outside Kubernetes. That of its Service, if empty.
  host: ""
  # Or LoadBalancer.
  serviceType: ClusterIP
  serviceAnnotations: {}
  # NetworkPolicy peers that may reach the relay, such as the ipBlock of the nodes outside.
  from: []

controller:
  enabled: false
  # A Secret whose key `token` is from `tenure token create --role admin`.
  tokenSecret: ""
  archiveSize: 1Gi

serviceMonitor:
  enabled: false
  # A Secret whose key `token` is from `tenure token create --role read`, and `ca.pem` from `tenure ca show`.
  tokenSecret: ""
  interval: 15s
  labels: {}
