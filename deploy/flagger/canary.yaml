# An assistant behind Istio; see deploy/README.md.
#
# Install it first while the Deployment has the image that is in production: Flagger makes that the
# primary with no analysis. For each release, change every `no-experiment` to the experiment's id.
#
# `match` with `iterations` is Flagger's A/B mode, which moves no weight: only requests that the
# gateway marks for the candidate reach the canary. Flagger cannot read a Secret, so
# CONTROLLER_TOKEN is filled in when this is applied. Give it the controller role, and no more.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: assistant
spec:
  provider: istio
  targetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: assistant
  service:
    port: 8000
  skipAnalysis: false # given, so that applying this file undoes skip-analysis.patch.yaml
  analysis:
    interval: 10s
    threshold: 30 # five minutes of no from the pre-rollout hook roll the canary back
    iterations: 2
    match:
      - headers:
          x-stopline-arm: { exact: no-experiment=candidate }
    webhooks:
      - name: experiment-is-running
        type: confirm-rollout
        url: http://flagger:${CONTROLLER_TOKEN}@stopline.stopline:8470/v1/experiments/no-experiment/hooks/flagger/confirm-rollout
      # Flagger asks only this again when a revision is replaced midway.
      - name: experiment-is-still-running
        type: pre-rollout
        url: http://flagger:${CONTROLLER_TOKEN}@stopline.stopline:8470/v1/experiments/no-experiment/hooks/flagger/pre-rollout
      - name: halted
        type: rollback
        url: http://flagger:${CONTROLLER_TOKEN}@stopline.stopline:8470/v1/experiments/no-experiment/hooks/flagger/rollback
      # No `rollout` hook: Flagger sums failed checks, so a few restarts of Stopline would roll back
      # a sound winner. In an outage the gateway has no lease, and asks for the baseline.
      #
      # This passes at `stopline archive`. Until then a halt needs the baseline's pods.
      - name: finished
        type: confirm-promotion
        url: http://flagger:${CONTROLLER_TOKEN}@stopline.stopline:8470/v1/experiments/no-experiment/hooks/flagger/confirm-promotion
        muteAlert: true
      - name: record-the-end
        type: post-rollout
        url: http://flagger:${CONTROLLER_TOKEN}@stopline.stopline:8470/v1/experiments/no-experiment/hooks/flagger/post-rollout
        retries: 5
