# The operator's image, which holds the gateway too. A change restarts every gateway, and no task.
image: localhost/tensor-operator:dev
# The default image of Native tasks. A running pool keeps its own until its template changes.
workerImage: localhost/tensor-worker:dev
# The same for tasks that ask for nvidia.com/gpu. A released chart names the release's. See docs/gpus.md.
gpuWorkerImage: ""
# The Python image in which `start` runs a script. A run keeps the one that it began with.
driverImage: localhost/tensor-driver:dev
# A Secret for pulling these. It must exist here and in each namespace that has a cluster.
imagePullSecret: ""

# Appended to addresses after .svc. Empty works under any domain.
clusterDomain: ""
# With namespaces listed, the operator gets a Role in each, and nothing cluster-wide.
watchNamespaces: []
# Installs and upgrades the CRDs, unless something else installed them.
installCRDs: true

# Lets the operator get, create and update Secrets, to make and check those of spec.tls.
manageSecrets: true
# The certificates that it makes are renewed after two thirds of this.
certificateLifetime: 2160h

# Lets clusters with spec.federation find their other sites. See docs/federation.md.
federation:
  # etcd's URLs. Empty turns federation off.
  endpoints: []
  # This Kubernetes cluster's name, which no other site has.
  site: ""
  # Keeps the tenants of one etcd apart.
  pathPrefix: /tensor-operator
  # A Secret in this namespace, with ca.crt, tls.crt and tls.key, for etcd's mutual TLS.
  clientCertSecret: ""
  # A Secret in this namespace, with the username and password of a user of etcd.
  loginSecret: ""
  # Where DNS records go for CoreDNS's etcd plugin, and their zone. Without a zone, none is made.
  corednsPath: /skydns
  domain: ""

# One replica leads, and the others stand by.
replicas: 1
# Requests a second to the API server. 0 lifts the limit.
apiQPS: 500
logLevel: info

# The requests cover 2,000 pods, half of them autoscaled. See docs/performance.md.
resources:
  requests: {cpu: 150m, memory: 64Mi}
  limits: {memory: 512Mi}
# This is added to kubernetes.io/arch: amd64, which the images need.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# For the Prometheus operator: scrapes the operator, the tasks and the gateways.
serviceMonitor:
  enabled: false
  labels: {}
  # Each cluster's NetworkPolicy admits these peers to the ports named metrics.
  allowFrom:
    - namespaceSelector: {}
      podSelector:
        matchExpressions:
          - {key: app.kubernetes.io/name, operator: In, values: [prometheus, prometheus-agent]}
# Alert rules, as a PrometheusRule.
alerts:
  enabled: false
  labels: {}
# A Grafana dashboard, as a ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
