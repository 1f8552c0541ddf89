# Generated from operator/goldgate/api by scripts/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: adapterrollouts.goldgate.dev
spec:
  group: goldgate.dev
  scope: Namespaced
  names:
    kind: AdapterRollout
    singular: adapterrollout
    plural: adapterrollouts
    shortNames:
    - aro
    categories:
    - goldgate
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Serving
      type: string
      jsonPath: .status.short.serving
    - name: Candidate
      type: string
      jsonPath: .status.short.candidate
    - name: Score
      type: number
      jsonPath: .status.score
    - name: Baseline
      type: number
      jsonPath: .status.baselineScore
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Promotes a candidate to a workload once it has cleared the baseline on a golden set.
        required:
        - metadata
        - spec
        type: object
        properties:
          apiVersion:
            type: string
          metadata:
            type: object
          kind:
            type: string
          spec:
            description: 'Long-lived: edit candidate for each release, or have it follow a source.'
            required:
            - suiteRef
            - candidate
            - target
            type: object
            properties:
              suiteRef:
                description: The EvalSuite.
                required:
                - name
                type: object
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
              policyRef:
                description: The GatePolicy. Without one, every default holds.
                required:
                - name
                type: object
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
              candidate:
                description: The adapter or model to release, or where each new version of it appears.
                type: object
                x-kubernetes-validations:
                - message: give either uri or model, or else follow or values
                  rule: '[has(self.uri), has(self.model), has(self.follow)].filter(x, x).size() in (has(self.values)
                    ? [0, 1] : [1])'
                - message: sha256 needs uri
                  rule: has(self.uri) || !has(self.sha256)
                properties:
                  uri:
                    description: 'An adapter or a whole model: hf://org/repo[@revision][/folder], s3://,
                      gs://, https://, oci://host/repo:tag, MLflow''s models:/name/version or models:/name@alias,
                      or a path mounted on the Ray workers.'
                    maxLength: 2048
                    minLength: 1
                    type: string
                  sha256:
                    description: Refuse the weights unless `goldgate digest` gives this.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  model:
                    description: A name that the engine's endpoint serves.
                    maxLength: 512
                    minLength: 1
                    type: string
                  baseModel:
                    description: The model under the adapter. Defaults to the one that the adapter names.
                    maxLength: 2048
                    minLength: 1
                    type: string
                  system:
                    description: A system prompt in place of the suite's.
                    maxLength: 262144
                    type: string
                  values:
                    description: 'For the preview engine: an image, flags or anything else that target.set
                      writes as {values.NAME}. The status and the audit table show them, so give no secret.'
                    maxProperties: 32
                    minProperties: 1
                    type: object
                    additionalProperties:
                      maxLength: 8192
                      type: string
                  follow:
                    description: 'In place of uri: models:/name@alias, hf://org/repo@branch, oci://host/repo:tag,
                      or the newest folder of s3://bucket/prefix/*, gs://bucket/prefix/* or /path/*.'
                    maxLength: 1024
                    pattern: ^(models:/[^/:@?#]+@[-_A-Za-z0-9]+|(hf|oci)://[^*?# ]+|(s3://|gs://|/)[^*?#]+/[*])$
                    type: string
                  servingAlias:
                    description: The MLflow alias to keep on what is serving. Defaults to serving-NAMESPACE-ROLLOUT.
                    maxLength: 255
                    pattern: ^[-_A-Za-z0-9]+$
                    type: string
              baseline:
                description: What to compare with while no baseline is pinned. Defaults to what is serving.
                type: object
                x-kubernetes-validations:
                - message: give either uri or model
                  rule: 'has(self.uri) ? !has(self.model) : has(self.model) || has(self.values)'
                - message: sha256 needs uri
                  rule: has(self.uri) || !has(self.sha256)
                properties:
                  uri:
                    description: 'An adapter or a whole model: hf://org/repo[@revision][/folder], s3://,
                      gs://, https://, oci://host/repo:tag, MLflow''s models:/name/version or models:/name@alias,
                      or a path mounted on the Ray workers.'
                    maxLength: 2048
                    minLength: 1
                    type: string
                  sha256:
                    description: Refuse the weights unless `goldgate digest` gives this.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  model:
                    description: A name that the engine's endpoint serves.
                    maxLength: 512
                    minLength: 1
                    type: string
                  baseModel:
                    description: The model under the adapter. Defaults to the one that the adapter names.
                    maxLength: 2048
                    minLength: 1
                    type: string
                  system:
                    description: A system prompt in place of the suite's.
                    maxLength: 262144
                    type: string
                  values:
                    description: 'For the preview engine: an image, flags or anything else that target.set
                      writes as {values.NAME}. The status and the audit table show them, so give no secret.'
                    maxProperties: 32
                    minProperties: 1
                    type: object
                    additionalProperties:
                      maxLength: 8192
                      type: string
              target:
                description: 'What serves the model, or tells clients its name. It must opt in, with the
                  annotation rollout.goldgate.dev/<rollout>: <policy, or "*">.'
                type: object
                x-kubernetes-validations:
                - message: give exactly one of deployment, statefulSet, leaderWorkerSet, argoRollout,
                    inferenceService, llmInferenceService, configMap, inferenceModelRewrite
                  rule: '[has(self.deployment), has(self.statefulSet), has(self.leaderWorkerSet), has(self.argoRollout),
                    has(self.inferenceService), has(self.llmInferenceService), has(self.configMap), has(self.inferenceModelRewrite)].filter(x,
                    x).size() == 1'
                - message: git commits one value, so set must have one entry
                  rule: '!has(self.git) || !has(self.set) || size(self.set) == 1'
                - message: set must name the fields to write
                  rule: has(self.set) || has(self.configMap) || has(self.inferenceModelRewrite)
                properties:
                  deployment:
                    description: A Deployment, also one that Flagger or an Argo Rollout's workloadRef
                      takes its pods from.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  statefulSet:
                    description: A StatefulSet.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  leaderWorkerSet:
                    description: A LeaderWorkerSet.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  argoRollout:
                    description: An Argo Rollout with a pod template of its own.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  inferenceService:
                    description: A KServe InferenceService.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  llmInferenceService:
                    description: A KServe LLMInferenceService.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  configMap:
                    description: A ConfigMap from which clients read the model's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  inferenceModelRewrite:
                    description: An InferenceModelRewrite of llm-d.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  loadInto:
                    description: The servers that load the adapter, with no restart, before the target
                      is given its name. They need goldgate's sidecar, and must opt in as the target does.
                    required:
                    - name
                    type: object
                    x-kubernetes-validations:
                    - message: give either deployment or statefulSet
                      rule: has(self.deployment) != has(self.statefulSet)
                    properties:
                      deployment:
                        description: A Deployment of vLLM or SGLang.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      statefulSet:
                        description: Or a StatefulSet.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      name:
                        description: Each version is loaded as NAME-DIGEST, and that is what {model} stands
                          for.
                        maxLength: 100
                        pattern: ^[A-Za-z0-9][-._A-Za-z0-9]*$
                        type: string
                  set:
                    description: The fields to write, all in one patch. The first one keys the baseline
                      and history. For a configMap or inferenceModelRewrite, it defaults to the key or
                      model of loadInto's name.
                    maxItems: 16
                    minItems: 1
                    type: array
                    items:
                      description: One field, and what to write there.
                      type: object
                      x-kubernetes-validations:
                      - message: give exactly one of env, flag, image, imageVolume, subPath, modelUri
                          and adapterUri, or else key or rewrite
                        rule: '[has(self.env), has(self.flag), has(self.image), has(self.imageVolume),
                          has(self.subPath), has(self.modelUri), has(self.adapterUri), has(self.key),
                          has(self.rewrite)].filter(x, x).size() == 1'
                      - message: item goes with env or flag
                        rule: '!has(self.item) || has(self.env) || has(self.flag)'
                      properties:
                        env:
                          description: 'An environment variable. Without item, one that Git does not declare:
                            it is set in each container whose command or args refer to it.'
                          maxLength: 253
                          pattern: ^[A-Za-z_][-.A-Za-z0-9_]*$
                          type: string
                        flag:
                          description: A flag in command or args, such as --model or --lora-modules.
                          maxLength: 253
                          pattern: ^--?[A-Za-z][-.A-Za-z0-9_]*$
                          type: string
                        item:
                          description: The one entry to change, by name, where the flag or variable lists
                            several.
                          maxLength: 253
                          minLength: 1
                          type: string
                        image:
                          description: The container whose image is set.
                          maxLength: 63
                          minLength: 1
                          type: string
                        imageVolume:
                          description: The image volume whose reference is set.
                          maxLength: 63
                          minLength: 1
                          type: string
                        subPath:
                          description: The mountPath of the volume mount whose subPath is set.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        modelUri:
                          description: 'KServe''s own field for the model: storageUri, or an LLMInferenceService''s
                            model.uri.'
                          type: boolean
                          enum:
                          - true
                        adapterUri:
                          description: The adapter, by name, in an LLMInferenceService's model.lora.adapters
                            whose uri is set.
                          maxLength: 253
                          minLength: 1
                          type: string
                        key:
                          description: The key of a configMap.
                          maxLength: 253
                          pattern: ^[-._A-Za-z0-9]+$
                          type: string
                        rewrite:
                          description: The model that clients ask for, whose rule in an inferenceModelRewrite
                            is set.
                          maxLength: 253
                          minLength: 1
                          type: string
                        container:
                          description: Write in this container or init container only.
                          maxLength: 63
                          minLength: 1
                          type: string
                        value:
                          description: 'A template over {uri}, {digest}, {shortDigest}, {repo}, {revision},
                            {path}, {baseModel}, {system}, {model} and {values.NAME}. Defaults to the
                            model''s name, which loadInto gives it too, or its pinned URI with #sha256=<digest>,
                            which KServe''s own fields get without the digest.'
                          maxLength: 4096
                          minLength: 1
                          type: string
                  timeoutSeconds:
                    description: Roll back if the pods take longer than this, or a commit does to reach
                      the workload. It starts anew after a canary's pause.
                    default: 3600
                    minimum: 1
                    type: integer
                  git:
                    description: Commit the value here instead of patching the workload, and wait for
                      it to be synced.
                    required:
                    - url
                    - file
                    - path
                    type: object
                    properties:
                      url:
                        description: https://host/repo.git or ssh://git@host/repo.git, under the operator's
                          allowedUrls.
                        maxLength: 1024
                        pattern: ^(https?://|ssh://([_A-Za-z0-9][-._A-Za-z0-9]*@)?)[A-Za-z0-9][-.A-Za-z0-9]*(:[0-9]{1,5})?/[_~A-Za-z0-9][-+._~%/A-Za-z0-9]*$
                        type: string
                      branch:
                        description: The branch that the GitOps tool syncs.
                        default: main
                        maxLength: 200
                        pattern: ^[_A-Za-z0-9][-+._/A-Za-z0-9]*$
                        type: string
                      file:
                        description: The file, from the repository's root.
                        maxLength: 1024
                        pattern: ^[^-/:\x00-\x1f][^\x00-\x1f]*$
                        type: string
                      path:
                        description: The value in it, such as adapter or spec.template.spec.containers[name=server].args[1].
                        maxLength: 1024
                        minLength: 1
                        type: string
                      secretRef:
                        description: With password (and username) or bearerToken, and any ca.crt. For
                          SSH, with identity and known_hosts. To sign commits, with signingKey and authorEmail.
                        required:
                        - name
                        type: object
                        properties:
                          name:
                            description: Its name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
              replay:
                description: The Ray job that replays the cases.
                type: object
                default:
                  engine:
                    type: transformers
                    concurrency: 32
                    timeoutSeconds: 300
                    retries: 3
                    dtype: auto
                    startupSeconds: 900
                  profile: default
                  workers: 1
                  gpusPerWorker: 0
                properties:
                  engine:
                    description: What produces the model's answers.
                    type: object
                    x-kubernetes-validations:
                    - message: the endpoint and agent engines need url, and the others take none
                      rule: (self.type in ['endpoint', 'agent']) == has(self.url)
                    - message: args goes with the vllm engine
                      rule: self.type == 'vllm' || !has(self.args) || size(self.args) == 0
                    - message: preview goes with the preview engine
                      rule: self.type == 'preview' || !has(self.preview)
                    default:
                      type: transformers
                      concurrency: 32
                      timeoutSeconds: 300
                      retries: 3
                      dtype: auto
                      startupSeconds: 900
                    properties:
                      type:
                        description: transformers and vllm load weights on the Ray workers; endpoint calls
                          an OpenAI-compatible server; agent calls your own agent, which answers with
                          a trajectory; preview calls copies of the workload's own pod, with the change
                          and without.
                        default: transformers
                        enum:
                        - transformers
                        - vllm
                        - endpoint
                        - agent
                        - preview
                        type: string
                      url:
                        description: 'The server, such as http://host/v1, with no password: keys come
                          from secretRefs.'
                        maxLength: 2048
                        pattern: ^https?://[^@/\s]+(/\S*)?$
                        type: string
                      concurrency:
                        description: Trials in flight on each worker.
                        default: 32
                        maximum: 4096
                        minimum: 1
                        type: integer
                      timeoutSeconds:
                        description: How long a server may take over one request.
                        default: 300
                        maximum: 86400
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      retries:
                        description: How often a request is repeated after a transport error or HTTP 5xx.
                          Unless this is 0, HTTP 429 is waited out.
                        default: 3
                        maximum: 20
                        minimum: 0
                        type: integer
                      extraBody:
                        description: More keys for each request, such as chat_template_kwargs. The transformers
                          engine refuses those that it cannot apply.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      dtype:
                        description: The precision of loaded weights. auto is bfloat16 where the hardware
                          has it.
                        default: auto
                        enum:
                        - auto
                        - bfloat16
                        - float16
                        - float32
                        type: string
                      chatTemplate:
                        description: A Jinja chat template in place of the model's own, for the transformers
                          and vllm engines. Give the one that production serves with.
                        maxLength: 262144
                        minLength: 1
                        type: string
                      args:
                        description: More flags for `vllm serve`. Give production's, above all its --tool-call-parser.
                        maxItems: 128
                        type: array
                        items:
                          maxLength: 4096
                          type: string
                      startupSeconds:
                        description: How long vLLM may take to load, or a copy of a pod to start.
                        default: 900
                        maximum: 86400
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      preview:
                        description: How to call a copy of the workload's pod, where that cannot be seen
                          from the pod.
                        type: object
                        properties:
                          api:
                            description: The engine whose requests it takes.
                            default: endpoint
                            enum:
                            - endpoint
                            - agent
                            type: string
                          port:
                            description: Defaults to the container's port, that of its readiness probe,
                              its --port, or 8000.
                            maximum: 65535
                            minimum: 1
                            type: integer
                          path:
                            description: Defaults to /v1, and to / for an agent.
                            maxLength: 1024
                            pattern: ^/\S*$
                            type: string
                          model:
                            description: 'The name to ask for: a template, as in target.set. Defaults
                              to verify.model, the name of the gated adapter, or the one model that the
                              server lists.'
                            maxLength: 512
                            minLength: 1
                            type: string
                  profile:
                    description: Which of the operator's Ray profiles runs the job.
                    default: default
                    maxLength: 63
                    minLength: 1
                    type: string
                  workers:
                    description: Ray actors, each with an engine of its own.
                    default: 1
                    maximum: 256
                    minimum: 1
                    type: integer
                  gpusPerWorker:
                    description: GPUs that Ray reserves for each worker.
                    default: 0
                    maximum: 64
                    minimum: 0
                    type: number
                  secretRefs:
                    description: Secrets whose keys, such as HF_TOKEN or OPENAI_API_KEY, are the job's
                      credentials.
                    maxItems: 16
                    type: array
                    items:
                      description: An object in the same namespace.
                      required:
                      - name
                      type: object
                      properties:
                        name:
                          description: Its name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
              verify:
                description: A check of the live server, once the workload has rolled out. With loadInto
                  and a model that has {model}, it is made before the name moves.
                type: object
                x-kubernetes-validations:
                - message: give either service or url
                  rule: has(self.service) != has(self.url)
                properties:
                  service:
                    description: The Service in front of the workload, with the OpenAI API under /v1 or
                      /openai/v1.
                    maxLength: 63
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  port:
                    description: The Service's port. Defaults to its first.
                    maximum: 65535
                    minimum: 1
                    type: integer
                  url:
                    description: An address in place of a Service. The operator's settings must allow
                      it.
                    maxLength: 2048
                    pattern: ^https?://
                    type: string
                  model:
                    description: 'The name that the server gives the candidate: a template, as in target.set.'
                    default: '{model}'
                    maxLength: 512
                    minLength: 1
                    type: string
                  cases:
                    description: How many of the cases that the candidate always passed to replay.
                    default: 5
                    maximum: 100
                    minimum: 0
                    type: integer
                  timeoutSeconds:
                    description: How long the server may take to answer with the candidate. More than
                      3600 counts as that.
                    default: 300
                    minimum: 1
                    type: integer
                  canary:
                    description: Check the canary first, at the canary or preview Service of Argo Rollouts
                      or Flagger.
                    default: false
                    type: boolean
              drift:
                description: Replays the suite against what is serving, on a schedule.
                required:
                - schedule
                type: object
                properties:
                  schedule:
                    description: A cron expression in UTC, such as "0 3 * * 1" or "@weekly". Missed times
                      are not made up.
                    maxLength: 128
                    minLength: 1
                    type: string
                  url:
                    description: The live endpoint, such as http://support.prod.svc:8000/v1. Defaults
                      to the engine's url.
                    maxLength: 2048
                    pattern: ^https?://[^@/\s]+(/\S*)?$
                    type: string
                  model:
                    description: 'The name that the endpoint gives what is serving: a template, as in
                      target.set.'
                    default: '{model}'
                    maxLength: 512
                    minLength: 1
                    type: string
                  concurrency:
                    description: The most trials in flight on production.
                    default: 4
                    maximum: 256
                    minimum: 1
                    type: integer
                  maxTrials:
                    description: The most trials in one check, over all cases. Every case still gets the
                      suite's trials.
                    default: 10000
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  referenceTrials:
                    description: Trials to pin after a promotion, over all cases. They cannot be topped
                      up later.
                    default: 5000
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  falseAlarmRate:
                    description: How often one check may mistake noise for drift.
                    default: 0.005
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                    maximum: 0.5
                    exclusiveMaximum: true
                  rollback:
                    description: Go back to the previous release on drift.
                    default: false
                    type: boolean
              suspend:
                description: Stop evaluating and start no promotion. One that is under way is seen through.
                default: false
                type: boolean
          status:
            description: What the operator last saw.
            type: object
            default:
              observedGeneration: -1
            properties:
              observedGeneration:
                description: The generation that this status describes.
                default: -1
                type: integer
              conditions:
                description: Ready, Reconciling and Stalled as kstatus reads them, and any warnings.
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: What is being reported.
                      maxLength: 316
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: A stable, CamelCase cause.
                      maxLength: 1024
                      type: string
                    message:
                      description: The cause in words, and the remedy.
                      maxLength: 32768
                      type: string
                    lastTransitionTime:
                      description: When status last changed.
                      type: string
                      format: date-time
                    observedGeneration:
                      description: The generation that this describes.
                      default: 0
                      type: integer
              phase:
                description: Where the candidate stands.
                enum:
                - Pending
                - Evaluating
                - AwaitingApproval
                - Promoting
                - Verifying
                - Promoted
                - Passed
                - Rejected
                - Inconclusive
                - Error
                - RolledBack
                type: string
              phaseSince:
                description: When this generation entered the phase.
                type: string
                format: date-time
              reason:
                description: A stable, CamelCase cause of the phase.
                type: string
              message:
                description: The cause in words, and what to do.
                type: string
              run:
                description: The current run. Approvals and other actions name it.
                type: string
              candidate:
                description: The candidate's name or URI.
                type: string
              followed:
                description: The version that is the candidate, with candidate.follow.
                required:
                - source
                - uri
                type: object
                properties:
                  source:
                    description: That source.
                    type: string
                  uri:
                    description: The version.
                    type: string
                  writtenAt:
                    description: 'For a folder: when its last file was written.'
                    type: string
                  files:
                    description: 'For a folder: changes whenever one of its files does.'
                    type: string
              digest:
                description: The SHA-256 of the candidate's weights, once they have been hashed.
                type: string
              integrity:
                description: 'Digest: the workload is told the very bytes that were evaluated. NameOnly:
                  just a name.'
                enum:
                - Digest
                - NameOnly
                type: string
              verdict:
                description: The gate's decision.
                enum:
                - Pass
                - Fail
                - Inconclusive
                - Error
                type: string
              score:
                description: The candidate's score.
                type: number
              baselineScore:
                description: The baseline's score, in the same run.
                type: number
              tries:
                description: The candidates tried since the last promotion, with this one. Each makes
                  a Pass harder.
                type: integer
              progress:
                description: The evidence so far.
                type: object
                properties:
                  rounds:
                    description: Rounds begun.
                    default: 0
                    type: integer
                  trials:
                    description: Trials stored, both sides together.
                    default: 0
                    type: integer
                  reused:
                    description: Of those, how many came from the cache.
                    default: 0
                    type: integer
                  expected:
                    description: A forecast of the trials that the verdict will take in all.
                    type: integer
              target:
                description: The namespace, workload and field under which baseline and history are kept.
                type: string
              baseline:
                description: The pinned baseline. Kept here too, so that it outlives the database.
                type: object
                x-kubernetes-validations:
                - message: give either uri or model
                  rule: 'has(self.uri) ? !has(self.model) : has(self.model) || has(self.values)'
                - message: sha256 needs uri
                  rule: has(self.uri) || !has(self.sha256)
                properties:
                  uri:
                    description: 'An adapter or a whole model: hf://org/repo[@revision][/folder], s3://,
                      gs://, https://, oci://host/repo:tag, MLflow''s models:/name/version or models:/name@alias,
                      or a path mounted on the Ray workers.'
                    maxLength: 2048
                    minLength: 1
                    type: string
                  sha256:
                    description: Refuse the weights unless `goldgate digest` gives this.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  model:
                    description: A name that the engine's endpoint serves.
                    maxLength: 512
                    minLength: 1
                    type: string
                  baseModel:
                    description: The model under the adapter. Defaults to the one that the adapter names.
                    maxLength: 2048
                    minLength: 1
                    type: string
                  system:
                    description: A system prompt in place of the suite's.
                    maxLength: 262144
                    type: string
                  values:
                    description: 'For the preview engine: an image, flags or anything else that target.set
                      writes as {values.NAME}. The status and the audit table show them, so give no secret.'
                    maxProperties: 32
                    minProperties: 1
                    type: object
                    additionalProperties:
                      maxLength: 8192
                      type: string
                  baseSha256:
                    description: The digest of an adapter's base model.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  lora:
                    description: Read from an adapter's files, so its digest covers it.
                    required:
                    - rank
                    type: object
                    properties:
                      rank:
                        description: The highest of its ranks.
                        type: integer
                      modules:
                        description: The kinds of layer that it changes, such as q_proj.
                        maxItems: 64
                        type: array
                        items:
                          maxLength: 128
                          type: string
                      extras:
                        description: What it has beyond plain LoRA, such as DoRA.
                        maxItems: 64
                        type: array
                        items:
                          maxLength: 128
                          type: string
                  endpoint:
                    description: The server that answers for it, if that is not the engine's.
                    type: string
                  written:
                    description: 'With values: all that the workload is given, by field, with images pinned
                      by digest.'
                    maxProperties: 32
                    type: object
                    additionalProperties:
                      maxLength: 8192
                      type: string
              serving:
                description: What was last promoted or adopted.
                type: object
                x-kubernetes-validations:
                - message: give either uri or model
                  rule: 'has(self.uri) ? !has(self.model) : has(self.model) || has(self.values)'
                - message: sha256 needs uri
                  rule: has(self.uri) || !has(self.sha256)
                properties:
                  uri:
                    description: 'An adapter or a whole model: hf://org/repo[@revision][/folder], s3://,
                      gs://, https://, oci://host/repo:tag, MLflow''s models:/name/version or models:/name@alias,
                      or a path mounted on the Ray workers.'
                    maxLength: 2048
                    minLength: 1
                    type: string
                  sha256:
                    description: Refuse the weights unless `goldgate digest` gives this.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  model:
                    description: A name that the engine's endpoint serves.
                    maxLength: 512
                    minLength: 1
                    type: string
                  baseModel:
                    description: The model under the adapter. Defaults to the one that the adapter names.
                    maxLength: 2048
                    minLength: 1
                    type: string
                  system:
                    description: A system prompt in place of the suite's.
                    maxLength: 262144
                    type: string
                  values:
                    description: 'For the preview engine: an image, flags or anything else that target.set
                      writes as {values.NAME}. The status and the audit table show them, so give no secret.'
                    maxProperties: 32
                    minProperties: 1
                    type: object
                    additionalProperties:
                      maxLength: 8192
                      type: string
                  baseSha256:
                    description: The digest of an adapter's base model.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  lora:
                    description: Read from an adapter's files, so its digest covers it.
                    required:
                    - rank
                    type: object
                    properties:
                      rank:
                        description: The highest of its ranks.
                        type: integer
                      modules:
                        description: The kinds of layer that it changes, such as q_proj.
                        maxItems: 64
                        type: array
                        items:
                          maxLength: 128
                          type: string
                      extras:
                        description: What it has beyond plain LoRA, such as DoRA.
                        maxItems: 64
                        type: array
                        items:
                          maxLength: 128
                          type: string
                  endpoint:
                    description: The server that answers for it, if that is not the engine's.
                    type: string
                  written:
                    description: 'With values: all that the workload is given, by field, with images pinned
                      by digest.'
                    maxProperties: 32
                    type: object
                    additionalProperties:
                      maxLength: 8192
                      type: string
              refused:
                description: The latest blocks and vetoes. Kept here too, so that an older backup cannot
                  undo them.
                maxItems: 32
                type: array
                items:
                  description: A model that is blocked or vetoed.
                  required:
                  - model
                  - outcome
                  - reason
                  type: object
                  properties:
                    model:
                      description: Which it is.
                      type: object
                      x-kubernetes-validations:
                      - message: give either uri or model
                        rule: 'has(self.uri) ? !has(self.model) : has(self.model) || has(self.values)'
                      - message: sha256 needs uri
                        rule: has(self.uri) || !has(self.sha256)
                      properties:
                        uri:
                          description: 'An adapter or a whole model: hf://org/repo[@revision][/folder],
                            s3://, gs://, https://, oci://host/repo:tag, MLflow''s models:/name/version
                            or models:/name@alias, or a path mounted on the Ray workers.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                        sha256:
                          description: Refuse the weights unless `goldgate digest` gives this.
                          maxLength: 64
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        model:
                          description: A name that the engine's endpoint serves.
                          maxLength: 512
                          minLength: 1
                          type: string
                        baseModel:
                          description: The model under the adapter. Defaults to the one that the adapter
                            names.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        system:
                          description: A system prompt in place of the suite's.
                          maxLength: 262144
                          type: string
                        values:
                          description: 'For the preview engine: an image, flags or anything else that
                            target.set writes as {values.NAME}. The status and the audit table show them,
                            so give no secret.'
                          maxProperties: 32
                          minProperties: 1
                          type: object
                          additionalProperties:
                            maxLength: 8192
                            type: string
                        baseSha256:
                          description: The digest of an adapter's base model.
                          maxLength: 64
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        lora:
                          description: Read from an adapter's files, so its digest covers it.
                          required:
                          - rank
                          type: object
                          properties:
                            rank:
                              description: The highest of its ranks.
                              type: integer
                            modules:
                              description: The kinds of layer that it changes, such as q_proj.
                              maxItems: 64
                              type: array
                              items:
                                maxLength: 128
                                type: string
                            extras:
                              description: What it has beyond plain LoRA, such as DoRA.
                              maxItems: 64
                              type: array
                              items:
                                maxLength: 128
                                type: string
                        endpoint:
                          description: The server that answers for it, if that is not the engine's.
                          type: string
                        written:
                          description: 'With values: all that the workload is given, by field, with images
                            pinned by digest.'
                          maxProperties: 32
                          type: object
                          additionalProperties:
                            maxLength: 8192
                            type: string
                    outcome:
                      description: What became of it.
                      enum:
                      - Rejected
                      - RolledBack
                      - Aborted
                      type: string
                    reason:
                      description: Why.
                      type: string
                    vetoSuite:
                      description: 'Set if it broke a security rule: the digest of that suite.'
                      type: string
              change:
                description: What is under way. Kept here too, so that an older backup leaves nothing
                  half done.
                required:
                - id
                type: object
                properties:
                  id:
                    description: Names the change, and its branch in Git.
                    type: string
                  model:
                    description: What a promotion puts in, or a way back takes out.
                    type: object
                    x-kubernetes-validations:
                    - message: give either uri or model
                      rule: 'has(self.uri) ? !has(self.model) : has(self.model) || has(self.values)'
                    - message: sha256 needs uri
                      rule: has(self.uri) || !has(self.sha256)
                    properties:
                      uri:
                        description: 'An adapter or a whole model: hf://org/repo[@revision][/folder],
                          s3://, gs://, https://, oci://host/repo:tag, MLflow''s models:/name/version
                          or models:/name@alias, or a path mounted on the Ray workers.'
                        maxLength: 2048
                        minLength: 1
                        type: string
                      sha256:
                        description: Refuse the weights unless `goldgate digest` gives this.
                        maxLength: 64
                        pattern: ^[0-9a-f]{64}$
                        type: string
                      model:
                        description: A name that the engine's endpoint serves.
                        maxLength: 512
                        minLength: 1
                        type: string
                      baseModel:
                        description: The model under the adapter. Defaults to the one that the adapter
                          names.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      system:
                        description: A system prompt in place of the suite's.
                        maxLength: 262144
                        type: string
                      values:
                        description: 'For the preview engine: an image, flags or anything else that target.set
                          writes as {values.NAME}. The status and the audit table show them, so give no
                          secret.'
                        maxProperties: 32
                        minProperties: 1
                        type: object
                        additionalProperties:
                          maxLength: 8192
                          type: string
                      baseSha256:
                        description: The digest of an adapter's base model.
                        maxLength: 64
                        pattern: ^[0-9a-f]{64}$
                        type: string
                      lora:
                        description: Read from an adapter's files, so its digest covers it.
                        required:
                        - rank
                        type: object
                        properties:
                          rank:
                            description: The highest of its ranks.
                            type: integer
                          modules:
                            description: The kinds of layer that it changes, such as q_proj.
                            maxItems: 64
                            type: array
                            items:
                              maxLength: 128
                              type: string
                          extras:
                            description: What it has beyond plain LoRA, such as DoRA.
                            maxItems: 64
                            type: array
                            items:
                              maxLength: 128
                              type: string
                      endpoint:
                        description: The server that answers for it, if that is not the engine's.
                        type: string
                      written:
                        description: 'With values: all that the workload is given, by field, with images
                          pinned by digest.'
                        maxProperties: 32
                        type: object
                        additionalProperties:
                          maxLength: 8192
                          type: string
                  backTo:
                    description: Where it leads, if it is a way back.
                    required:
                    - id
                    - model
                    type: object
                    properties:
                      id:
                        description: Names it in a request for a rollback.
                        type: string
                      model:
                        description: Its name or URI, or else the values that it had.
                        type: string
                      requested:
                        description: The name that it had as a candidate, if that is another.
                        type: string
                      digest:
                        description: The SHA-256 of its weights.
                        type: string
                      identity:
                        description: Its model. Kept here too, so that a rollback can reach it after an
                          older backup.
                        type: object
                        x-kubernetes-validations:
                        - message: give either uri or model
                          rule: 'has(self.uri) ? !has(self.model) : has(self.model) || has(self.values)'
                        - message: sha256 needs uri
                          rule: has(self.uri) || !has(self.sha256)
                        properties:
                          uri:
                            description: 'An adapter or a whole model: hf://org/repo[@revision][/folder],
                              s3://, gs://, https://, oci://host/repo:tag, MLflow''s models:/name/version
                              or models:/name@alias, or a path mounted on the Ray workers.'
                            maxLength: 2048
                            minLength: 1
                            type: string
                          sha256:
                            description: Refuse the weights unless `goldgate digest` gives this.
                            maxLength: 64
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          model:
                            description: A name that the engine's endpoint serves.
                            maxLength: 512
                            minLength: 1
                            type: string
                          baseModel:
                            description: The model under the adapter. Defaults to the one that the adapter
                              names.
                            maxLength: 2048
                            minLength: 1
                            type: string
                          system:
                            description: A system prompt in place of the suite's.
                            maxLength: 262144
                            type: string
                          values:
                            description: 'For the preview engine: an image, flags or anything else that
                              target.set writes as {values.NAME}. The status and the audit table show
                              them, so give no secret.'
                            maxProperties: 32
                            minProperties: 1
                            type: object
                            additionalProperties:
                              maxLength: 8192
                              type: string
                          baseSha256:
                            description: The digest of an adapter's base model.
                            maxLength: 64
                            pattern: ^[0-9a-f]{64}$
                            type: string
                          lora:
                            description: Read from an adapter's files, so its digest covers it.
                            required:
                            - rank
                            type: object
                            properties:
                              rank:
                                description: The highest of its ranks.
                                type: integer
                              modules:
                                description: The kinds of layer that it changes, such as q_proj.
                                maxItems: 64
                                type: array
                                items:
                                  maxLength: 128
                                  type: string
                              extras:
                                description: What it has beyond plain LoRA, such as DoRA.
                                maxItems: 64
                                type: array
                                items:
                                  maxLength: 128
                                  type: string
                          endpoint:
                            description: The server that answers for it, if that is not the engine's.
                            type: string
                          written:
                            description: 'With values: all that the workload is given, by field, with
                              images pinned by digest.'
                            maxProperties: 32
                            type: object
                            additionalProperties:
                              maxLength: 8192
                              type: string
                      values:
                        description: What the workload had, by field. A system prompt is given as its
                          digest.
                        type: object
                        additionalProperties:
                          type: string
                  undoes:
                    description: The id of the promotion that it cuts short.
                    type: string
              auditRow:
                description: The rollout's last audit row, as ROW:HASH. A database that lacks it is behind.
                type: string
              short:
                description: Names that fit in a table.
                type: object
                properties:
                  candidate:
                    description: The candidate's.
                    type: string
                  serving:
                    description: That of what the workload is set to serve, whoever set it.
                    type: string
              earlier:
                description: What a rollback can go back to. Without --to, it takes the first.
                maxItems: 16
                type: array
                items:
                  description: A release that is not known to fail.
                  required:
                  - id
                  - model
                  type: object
                  properties:
                    id:
                      description: Names it in a request for a rollback.
                      type: string
                    model:
                      description: Its name or URI, or else the values that it had.
                      type: string
                    requested:
                      description: The name that it had as a candidate, if that is another.
                      type: string
                    digest:
                      description: The SHA-256 of its weights.
                      type: string
                    identity:
                      description: Its model. Kept here too, so that a rollback can reach it after an
                        older backup.
                      type: object
                      x-kubernetes-validations:
                      - message: give either uri or model
                        rule: 'has(self.uri) ? !has(self.model) : has(self.model) || has(self.values)'
                      - message: sha256 needs uri
                        rule: has(self.uri) || !has(self.sha256)
                      properties:
                        uri:
                          description: 'An adapter or a whole model: hf://org/repo[@revision][/folder],
                            s3://, gs://, https://, oci://host/repo:tag, MLflow''s models:/name/version
                            or models:/name@alias, or a path mounted on the Ray workers.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                        sha256:
                          description: Refuse the weights unless `goldgate digest` gives this.
                          maxLength: 64
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        model:
                          description: A name that the engine's endpoint serves.
                          maxLength: 512
                          minLength: 1
                          type: string
                        baseModel:
                          description: The model under the adapter. Defaults to the one that the adapter
                            names.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        system:
                          description: A system prompt in place of the suite's.
                          maxLength: 262144
                          type: string
                        values:
                          description: 'For the preview engine: an image, flags or anything else that
                            target.set writes as {values.NAME}. The status and the audit table show them,
                            so give no secret.'
                          maxProperties: 32
                          minProperties: 1
                          type: object
                          additionalProperties:
                            maxLength: 8192
                            type: string
                        baseSha256:
                          description: The digest of an adapter's base model.
                          maxLength: 64
                          pattern: ^[0-9a-f]{64}$
                          type: string
                        lora:
                          description: Read from an adapter's files, so its digest covers it.
                          required:
                          - rank
                          type: object
                          properties:
                            rank:
                              description: The highest of its ranks.
                              type: integer
                            modules:
                              description: The kinds of layer that it changes, such as q_proj.
                              maxItems: 64
                              type: array
                              items:
                                maxLength: 128
                                type: string
                            extras:
                              description: What it has beyond plain LoRA, such as DoRA.
                              maxItems: 64
                              type: array
                              items:
                                maxLength: 128
                                type: string
                        endpoint:
                          description: The server that answers for it, if that is not the engine's.
                          type: string
                        written:
                          description: 'With values: all that the workload is given, by field, with images
                            pinned by digest.'
                          maxProperties: 32
                          type: object
                          additionalProperties:
                            maxLength: 8192
                            type: string
                    values:
                      description: What the workload had, by field. A system prompt is given as its digest.
                      type: object
                      additionalProperties:
                        type: string
              lastAction:
                description: The answer to the latest goldgate.dev/action annotation.
                required:
                - id
                - action
                - accepted
                - message
                type: object
                properties:
                  id:
                    description: Identifies the request.
                    type: string
                  action:
                    description: What was asked.
                    type: string
                  accepted:
                    description: Whether it was carried out.
                    type: boolean
                  message:
                    description: What happened, or why not.
                    type: string
                  time:
                    description: When it was answered.
                    type: string
                    format: date-time
                  candidate:
                    description: The rollout's candidate at that time.
                    type: string
              drift:
                description: The checks of the live endpoint.
                type: object
                properties:
                  run:
                    description: The latest check, or the run that pins the reference.
                    type: string
                  result:
                    description: How the last one that ended came out.
                    enum:
                    - Pinned
                    - Steady
                    - Drifted
                    - Inconclusive
                    - Error
                    type: string
                  change:
                    description: Its score minus the reference's.
                    type: number
                  checkedAt:
                    description: When it ended.
                    type: string
                    format: date-time
                  nextAt:
                    description: When the next is due.
                    type: string
                    format: date-time
