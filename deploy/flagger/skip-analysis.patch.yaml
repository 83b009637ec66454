# For going back to the baseline's image once its pods are gone; see docs/api.md. A merge
# patch for the Canary. The hooks go too, since `confirm-rollout` holds even a skipped analysis.
spec:
  skipAnalysis: true
  analysis:
    webhooks: null
