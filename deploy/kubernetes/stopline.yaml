# Two replicas on one ClickHouse server. It needs the Secret `stopline`; see deploy/README.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stopline
  namespace: stopline
spec:
  replicas: 2
  serviceName: stopline-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: stopline }
  template:
    metadata:
      labels: { app.kubernetes.io/name: stopline }
    spec:
      # Or Kubernetes would set STOPLINE_PORT to the Service's tcp:// address.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: stopline }
      containers:
        - name: stopline
          image: stopline:0.1.0
          ports:
            - { name: http, containerPort: 8470 }
          env:
            - name: STOPLINE_TOKEN
              valueFrom:
                secretKeyRef: { name: stopline, key: admin-token }
            - name: STOPLINE_CLICKHOUSE
              valueFrom:
                secretKeyRef: { name: stopline, key: clickhouse-url }
          # Not /readyz. When the store is down it fails on every replica at once, which would
          # empty the Service: no halt or violation could get in, and no client would be told to
          # serve the baseline. A replica listens only once it knows the state.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # keeps answering until the Service has stopped sending here
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/stopline }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
  # A halt that is made while the store is down waits here, and must outlive the pod.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: stopline
  namespace: stopline
spec:
  selector: { app.kubernetes.io/name: stopline }
  ports:
    - { name: http, port: 8470, targetPort: http }
---
# One address for each replica, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: stopline-pods
  namespace: stopline
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: stopline }
  ports:
    - { name: http, port: 8470, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stopline
  namespace: stopline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: stopline }
