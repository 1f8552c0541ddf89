# What a new cluster starts on. After a promotion, the rollout's InitialValueStale condition gives
# the value to commit here. Committing it restarts nothing.
apiVersion: v1
kind: ConfigMap
metadata:
  name: support-initial
data:
  ADAPTER: hf://acme/support-lora@88d01aa5c7e94b3f8a2d6c10be47f9a3d5e21c60
