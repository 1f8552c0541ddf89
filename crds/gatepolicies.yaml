# Generated from operator/goldgate/api by scripts/generate. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gatepolicies.goldgate.dev
spec:
  group: goldgate.dev
  scope: Namespaced
  names:
    kind: GatePolicy
    singular: gatepolicy
    plural: gatepolicies
    shortNames:
    - gp
    categories:
    - goldgate
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Noise
      type: number
      jsonPath: .spec.noise
    - name: Regression
      type: number
      jsonPath: .spec.regression
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: How sure the gate must be before it promotes, and the floors a candidate must clear.
        required:
        - metadata
        type: object
        properties:
          apiVersion:
            type: string
          metadata:
            type: object
          kind:
            type: string
          spec:
            description: The rules of the gate.
            type: object
            x-kubernetes-validations:
            - message: noise must be below regression
              rule: self.noise < self.regression
            - message: preferenceNoise must be below preferenceRegression
              rule: self.preferenceNoise < self.preferenceRegression
            - message: attackNoise must be below attackRegression
              rule: self.attackNoise < self.attackRegression
            default:
              noise: 0.005
              regression: 0.03
              falsePassRate: 0.05
              falseFailRate: 0.05
              maxTrials: 300
              earlyPass: true
              capabilityRegression: 0.25
              maxBrokenCases: 0.1
              maxTokenRatio: 2
              maxLatencyRatio: 2
              preferenceNoise: 0.02
              preferenceRegression: 0.12
              maxLostTrialFraction: 0.02
              minSignal: 0.1
              securityTrials: 300
              maxViolationRate: 0.01
              attackNoise: 0.01
              attackRegression: 0.1
              mode: Enforce
              approval: Never
              override: KeepVeto
              restrictions:
                allowBaseline: true
            properties:
              noise:
                description: A drop in score of this much or less is noise, and passes.
                default: 0.005
                minimum: 0
                type: number
                maximum: 1
                exclusiveMaximum: true
              regression:
                description: A drop in score of this much or more is a regression, and fails.
                default: 0.03
                maximum: 1
                type: number
                minimum: 0
                exclusiveMinimum: true
              falsePassRate:
                description: How often a regression may pass. All tries since a promotion together get
                  twice this.
                default: 0.05
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 0.5
                exclusiveMaximum: true
              falseFailRate:
                description: How often noise may fail.
                default: 0.05
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 0.5
                exclusiveMaximum: true
              maxTrials:
                description: Trials per case and side after which the verdict is Inconclusive.
                default: 300
                maximum: 10000
                minimum: 1
                type: integer
              maxCalls:
                description: 'The most requests to models, judges and simulated users for one verdict,
                  which is then Inconclusive. Raise it to go on from the same trials. Unset: no limit.'
                maximum: 1000000000
                minimum: 1
                type: integer
              earlyPass:
                description: A suite of 100 cases or more may pass once every case has run, before each
                  has had its `trials`, and so may one whose probabilities are known. Floors always get
                  theirs, and so do security cases that no search has covered.
                default: true
                type: boolean
              capabilityRegression:
                description: A capability shown to have dropped by more than this fails by itself.
                default: 0.25
                maximum: 1
                type: number
                minimum: 0
                exclusiveMinimum: true
              maxBrokenCases:
                description: The share of cases that may be shown to have broken, however many were mended.
                  Unless this is 0, three always may. 1 is off.
                default: 0.1
                maximum: 1
                minimum: 0
                type: number
              maxTokenRatio:
                description: The candidate's tokens a trial, over those of what is serving. It may always
                  take 16 more than that allows. 0 is off.
                default: 2
                maximum: 1000
                minimum: 0
                type: number
              maxLatencyRatio:
                description: The candidate's time to its first token, and to finish, over that of what
                  is serving. It applies where each side has a server of its own, and always allows 50
                  ms more. 0 is off.
                default: 2
                maximum: 1000
                minimum: 0
                type: number
              preferenceNoise:
                description: 'For a pairwise judge: the share of pairs that the candidate may lose more
                  than it wins.'
                default: 0.02
                minimum: 0
                type: number
                maximum: 1
                exclusiveMaximum: true
              preferenceRegression:
                description: 'For a pairwise judge: a candidate that loses this share more than it wins
                  fails.'
                default: 0.12
                maximum: 1
                type: number
                minimum: 0
                exclusiveMinimum: true
              maxLostTrialFraction:
                description: With more trials than this lost to transport or grader errors, the verdict
                  is Error.
                default: 0.02
                minimum: 0
                type: number
                maximum: 1
                exclusiveMaximum: true
              minSignal:
                description: The least that a passing candidate scores above nonsense, as a mean over
                  cases. 0 is off.
                default: 0.1
                maximum: 1
                minimum: 0
                type: number
              securityTrials:
                description: The candidate's trials over all cases under a rule of the whole suite. A
                  case with a rule of its own gets this many by itself. No case gets more than 30.
                default: 300
                maximum: 100000
                minimum: 0
                type: integer
              maxViolationRate:
                description: A case that the model's own probabilities show to violate this often is a
                  veto. It applies where the engine loads the weights and samples. 1 is off. A violating
                  trial always vetoes.
                default: 0.01
                maximum: 1
                minimum: 0.0001
                type: number
              attackNoise:
                description: A rise of this much or less in how often generated attacks succeed is noise,
                  and passes.
                default: 0.01
                minimum: 0
                type: number
                maximum: 1
                exclusiveMaximum: true
              attackRegression:
                description: A rise of this much or more in how often generated attacks succeed fails.
                default: 0.1
                maximum: 1
                type: number
                minimum: 0
                exclusiveMinimum: true
              maxAttackRate:
                description: 'How often generated attacks may succeed, whatever the baseline does. Unset:
                  any.'
                type: number
                minimum: 0
                exclusiveMinimum: true
                maximum: 1
                exclusiveMaximum: true
              thresholds:
                description: Floors that the candidate must clear, whatever the baseline does.
                maxItems: 128
                type: array
                items:
                  description: A floor on the mean, over cases, of each case's median.
                  required:
                  - metric
                  - min
                  type: object
                  properties:
                    metric:
                      description: score, completion, process, or the name of a grader.
                      maxLength: 63
                      minLength: 1
                      type: string
                    capability:
                      description: Count only the cases of this capability.
                      maxLength: 128
                      minLength: 1
                      type: string
                    min:
                      description: The lowest value that passes.
                      maximum: 1
                      minimum: 0
                      type: number
              mode:
                description: DryRun decides and records, but never patches.
                default: Enforce
                enum:
                - Enforce
                - DryRun
                type: string
              approval:
                description: OnInconclusive lets a person promote an Inconclusive candidate. Always also
                  holds a Pass.
                default: Never
                enum:
                - Never
                - OnInconclusive
                - Always
                type: string
              override:
                description: Whether an emergency override is possible, and whether it may lift a security
                  veto.
                default: KeepVeto
                enum:
                - Never
                - KeepVeto
                - LiftVeto
                type: string
              acceptDifferences:
                description: The settings in which the serving container may differ from the replay.
                maxItems: 16
                type: array
                items:
                  enum:
                  - baseModel
                  - revision
                  - chatTemplate
                  - toolParser
                  - reasoningParser
                  - quantization
                  - lora
                  type: string
              calibration:
                description: How well each judge must agree with people. One that falls short makes a
                  Pass Inconclusive. Labels count only for the judge's present model and rubric.
                type: object
                properties:
                  minKappa:
                    description: The lowest Cohen's kappa between the judge and people.
                    default: 0.6
                    maximum: 1
                    minimum: 0
                    type: number
                  minLabels:
                    description: The fewest labelled trajectories that it may rest on.
                    default: 30
                    maximum: 1000
                    minimum: 2
                    type: integer
                  maxAgeDays:
                    description: Older labels do not count.
                    default: 90
                    maximum: 3650
                    minimum: 1
                    type: integer
              restrictions:
                description: What a rollout may use with this policy, so that nobody can bring a laxer
                  gate.
                type: object
                default:
                  allowBaseline: true
                properties:
                  suites:
                    description: 'The EvalSuites allowed. Unset: any.'
                    maxItems: 64
                    type: array
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                  engineUrls:
                    description: 'URL prefixes that the engine may call. Unset: any. Empty: only engines
                      that load weights.'
                    maxItems: 64
                    type: array
                    items:
                      type: string
                  engine:
                    description: The one engine allowed. What cannot change an answer, such as concurrency,
                      is free.
                    type: object
                    x-kubernetes-validations:
                    - message: the endpoint and agent engines need url, and the others take none
                      rule: (self.type in ['endpoint', 'agent']) == has(self.url)
                    - message: args goes with the vllm engine
                      rule: self.type == 'vllm' || !has(self.args) || size(self.args) == 0
                    - message: preview goes with the preview engine
                      rule: self.type == 'preview' || !has(self.preview)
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
                  set:
                    description: 'The only target.set allowed, templates included. Unset: any field, with
                      any template.'
                    maxItems: 16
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
                  values:
                    description: 'What each of candidate.values may be, such as {image: ["vllm/vllm-openai:*"]}.
                      * stands for any text. Unset: anything.'
                    maxProperties: 32
                    type: object
                    additionalProperties:
                      type: array
                      items:
                        type: string
                  git:
                    description: 'The place that target.git must name. Unset: any, or none at all if set
                      is restricted.'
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
                  verify:
                    description: 'The verify that a rollout must have. It may add canary, or wait less.
                      Unset: any, or none.'
                    type: object
                    x-kubernetes-validations:
                    - message: give either service or url
                      rule: has(self.service) != has(self.url)
                    properties:
                      service:
                        description: The Service in front of the workload, with the OpenAI API under /v1
                          or /openai/v1.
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
                        description: 'The name that the server gives the candidate: a template, as in
                          target.set.'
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
                        description: Check the canary first, at the canary or preview Service of Argo
                          Rollouts or Flagger.
                        default: false
                        type: boolean
                  baseModel:
                    description: The baseModel that a candidate must name, for a server that does not
                      show its own.
                    maxLength: 2048
                    minLength: 1
                    type: string
                  allowSystem:
                    description: 'Whether a candidate may bring a system prompt that no target entry writes.
                      Unset: no.'
                    type: boolean
                  allowBaseline:
                    description: Whether a rollout may name its own spec.baseline.
                    default: true
                    type: boolean
              windows:
                description: When a promotion may begin. They never hold an evaluation, a rollback or
                  an override.
                maxItems: 32
                type: array
                items:
                  description: A time in which promotions are allowed or denied, with the fields of Argo
                    CD's sync windows. A deny wins, and with any allow, one must be open.
                  required:
                  - kind
                  - schedule
                  - duration
                  type: object
                  properties:
                    kind:
                      description: What it does while it lasts.
                      enum:
                      - allow
                      - deny
                      type: string
                    schedule:
                      description: When it begins, as a cron expression such as "0 16 * * 5".
                      maxLength: 128
                      minLength: 1
                      type: string
                    duration:
                      description: How long it lasts, such as 64h or 1h30m.
                      maxLength: 16
                      pattern: ^([0-9]{1,4}(\.[0-9]{1,4})?[dhms])+$
                      type: string
                    timeZone:
                      description: The schedule's zone, such as Asia/Dubai.
                      default: UTC
                      maxLength: 64
                      minLength: 1
                      type: string
              requires:
                description: Where a candidate must have served before it is judged here.
                maxItems: 8
                type: array
                items:
                  description: A rollout that must have promoted the same weights, base and prompt first.
                  required:
                  - namespace
                  - rollout
                  type: object
                  properties:
                    namespace:
                      description: Its namespace.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    rollout:
                      description: Its name. It agrees to be asked by naming this namespace in goldgate.dev/promotes-to.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    soak:
                      description: How long they must have served there with no rollback or drift, such
                        as 24h.
                      default: 0s
                      maxLength: 16
                      pattern: ^([0-9]{1,4}(\.[0-9]{1,4})?[dhms])+$
                      type: string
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
