apiVersion: goldgate.dev/v1alpha1
kind: AdapterRollout
metadata:
  name: support
spec:
  suiteRef: {name: support}
  policyRef: {name: production}
  candidate:
    # Edit this line for each release. It starts as what is serving, which is only measured.
    uri: hf://acme/support-lora@88d01aa5c7e94b3f8a2d6c10be47f9a3d5e21c60
    baseModel: hf://Qwen/Qwen2.5-7B-Instruct@a09a35458c702b33eeacc393d103063234e8bc28
  target:
    deployment: support
    set: [{env: ADAPTER}]
  replay:
    workers: 1
    gpusPerWorker: 1
    secretRefs: [{name: hf-token}]
    engine:
      type: vllm
      concurrency: 128
      args: [--enable-auto-tool-choice, --tool-call-parser=hermes, --max-model-len=8192]
  # "support" is the adapter's name in the Deployment's --lora-modules.
  verify: {service: support, model: support}
  drift:
    schedule: "0 3 * * 1"
    url: http://support.support.svc:8000/v1
    model: support
