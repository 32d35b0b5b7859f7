image:
  # Where you have pushed the image that `make image` builds.
  repository: segue
  # The default is the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs `database`.
replicaCount: 1

# The Secret that holds the URL of a MySQL or PostgreSQL database. Without one, Segue keeps SQLite on a volume.
database:
  existingSecret: ""
  key: url

# The volume for SQLite. It is not made when `database` is set, and uninstalling leaves it.
persistence:
  enabled: true
  existingClaim: ""
  storageClass: ""
  size: 20Gi

# Segue's own file; docs/configuration.md has its keys. It goes into a ConfigMap, so write each secret as ${NAME}.
# The chart refuses a token or password that is typed out, but cannot tell one inside a header or a URL.
# The chart sets listen, admin.listen, database, state_dir and timeouts.stop_delay.
config:
  # This stays within the ephemeral storage that the pod requests.
  limits: {result_disk: 2GiB}

# The text of a rule file. Segue follows a change to it with no restart.
rules: ""

# Before an upgrade, a job runs `segue check` on the new `config` and `rules`. If that fails, nothing changes.
checkBeforeUpgrade: true

# The source of each ${NAME} in `config`, as in a container's spec.
env: []
envFrom: []

# The names of Secrets with files, such as certificates. Each is mounted at /etc/segue-secrets/NAME.
secretFiles: []

# Use "::" in a cluster that has IPv6.
bindAddress: 0.0.0.0

# A pod that is told to stop goes on serving for this long, while it is taken out of every Service and ingress.
stopDelaySeconds: 10

service:
  type: ClusterIP
  port: 8080
  annotations: {}
  # ClientIP keeps a client's polls on one pod, which lets more of its reads be resumed.
  sessionAffinity: ClientIP

# For the console, the admin API and metrics.
adminService:
  type: ClusterIP
  port: 8090
  annotations: {}

# It is made only for more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # For an admin listener with TLS.
  tlsConfig: {}
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Segue fits its threads and its memory to the limits.
resources:
  requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 2Gi}
  limits: {cpu: "2", memory: 2Gi}

# Set these to null on OpenShift, which chooses the user itself.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
