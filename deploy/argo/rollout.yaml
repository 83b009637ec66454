# An assistant behind Istio; see deploy/README.md.
#
# Install it first with the image that is in production: Argo makes the first revision stable with
# no analysis. For each release, change the image, and every `no-experiment` to the experiment's id.
#
# No step sets a weight: only requests that the gateway marks for the candidate reach the canary.
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: assistant
  annotations:
    stopline/experiment: no-experiment
    notifications.argoproj.io/subscribe.on-rollout-aborted.stopline: ""
    notifications.argoproj.io/subscribe.on-rollout-completed.stopline: ""
spec:
  replicas: 4
  selector:
    matchLabels: { app: assistant }
  template:
    metadata:
      labels: { app: assistant }
    spec:
      containers:
        - name: assistant
          image: assistant:production
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - { name: CANDIDATE_IN, value: no-experiment }
            - { name: STOPLINE_URL, value: "http://stopline.stopline:8470" }
            - name: STOPLINE_TOKEN
              valueFrom:
                secretKeyRef: { name: stopline-ingest, key: token }
  strategy:
    canary:
      stableService: assistant
      canaryService: assistant-canary
      trafficRouting:
        istio:
          virtualService:
            name: assistant
            routes: [primary]
      steps:
        - analysis:
            templates:
              - templateName: stopline-running
            args: &experiment
              - name: experiment
                valueFrom:
                  fieldRef:
                    fieldPath: metadata.annotations['stopline/experiment']
        # At full size, since `stopline promote` sends everyone here at once.
        - setCanaryScale: { weight: 100 }
        - analysis:
            templates:
              - templateName: stopline-finished
            args: *experiment
---
apiVersion: v1
kind: Service
metadata:
  name: assistant
spec:
  selector: { app: assistant }
  ports:
    - { name: http, port: 8000 }
---
apiVersion: v1
kind: Service
metadata:
  name: assistant-canary
spec:
  selector: { app: assistant }
  ports:
    - { name: http, port: 8000 }
---
apiVersion: networking.istio.io/v1beta1
kind: VirtualService
metadata:
  name: assistant
spec:
  hosts: [assistant]
  http:
    # Not a `setHeaderRoute` step: Argo loses that route for good when the canary's pods are unready
    # or this file is applied again. While there is no canary, its Service selects the stable pods.
    - name: candidate
      match:
        - headers:
            x-stopline-arm: { exact: no-experiment=candidate }
      route:
        - destination: { host: assistant-canary }
    - name: primary
      route:
        - { destination: { host: assistant }, weight: 100 }
        - { destination: { host: assistant-canary }, weight: 0 }
