# Two questions for Stopline. Needs Argo Rollouts 1.8 or later; see deploy/README.md.
#
# Each waits: an order that meets neither condition is inconclusive, and Argo asks again. Left to
# itself, Argo calls a run that reaches `count` successful whatever it saw, so the limits matter.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: stopline-running
spec:
  args:
    - name: experiment
    - name: token
      valueFrom:
        secretKeyRef: { name: stopline-controller, key: token }
  metrics:
    # A new revision must not pass on an experiment that was promoted before it existed.
    - name: running
      successCondition: result == "start"
      failureCondition: result in ["finish", "roll_back"]
      interval: 10s
      count: 1000000
      inconclusiveLimit: 999999
      consecutiveSuccessLimit: 1
      failureLimit: 0
      consecutiveErrorLimit: 30 # five minutes without an answer abort a rollout that has no pods yet
      provider:
        web:
          url: http://stopline.stopline:8470/v1/experiments/{{ args.experiment }}/hooks/argo
          headers:
            - { key: Authorization, value: "Bearer {{ args.token }}" }
          jsonPath: "{$.order}"
---
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: stopline-finished
spec:
  args:
    - name: experiment
    - name: token
      valueFrom:
        secretKeyRef: { name: stopline-controller, key: token }
  metrics:
    # This passes at `stopline archive`. Until then a halt needs the baseline's pods.
    - name: finished
      successCondition: result == "finish"
      failureCondition: result == "roll_back"
      interval: 10s
      count: 100000000
      inconclusiveLimit: 99999999
      consecutiveSuccessLimit: 1
      failureLimit: 0
      # An outage of Stopline ends no rollout: without a lease, the gateway asks for the baseline.
      consecutiveErrorLimit: 100000000
      provider:
        web:
          url: http://stopline.stopline:8470/v1/experiments/{{ args.experiment }}/hooks/argo
          headers:
            - { key: Authorization, value: "Bearer {{ args.token }}" }
          jsonPath: "{$.order}"
