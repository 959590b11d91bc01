apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tensorclusters.tensor-operator.dev
  annotations:
    # Deleting a CRD deletes every cluster, so neither Argo CD nor Flux may prune it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: tensor-operator.dev
  scope: Namespaced
  names:
    kind: TensorCluster
    listKind: TensorClusterList
    plural: tensorclusters
    singular: tensorcluster
    shortNames: [tc]
    categories: [tensor]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Tasks, type: string, jsonPath: .status.tasks}
        - {name: Status, type: string, jsonPath: .status.summary}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A TensorFlow cluster: named jobs, whose tasks each get a pod and a DNS name. Its name
            is a DNS-1035 label of at most 55 characters that does not end in -gateway.
          required: [spec]
          x-kubernetes-validations:
            # What the spec asks for, if anything, must be what is in force.
            - rule: >-
                (has(self.spec.tls) && has(self.spec.tls.enabled) ? [self.spec.tls.enabled] :
                has(self.spec.federation) ? [true] : []).all(asked, asked == (
                has(oldSelf.spec.tls) && has(oldSelf.spec.tls.enabled) ? oldSelf.spec.tls.enabled :
                has(oldSelf.spec.federation) ||
                has(oldSelf.status) && has(oldSelf.status.conditions) &&
                oldSelf.status.conditions.exists(c, c.type == 'Encrypted' && c.status == 'True')))
              fieldPath: .spec.tls
              message: >-
                tls is immutable, as old and new tasks could not reach each other, and federation
                needs it; delete the cluster, and apply it again
            - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,53}[a-z0-9])?$')
              message: >-
                metadata.name becomes a DNS name: use at most 55 lower-case letters, digits and
                hyphens, starting with a letter
            - rule: "!self.metadata.name.endsWith('-gateway')"
              message: metadata.name must not end in -gateway, which names a cluster's gateway
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: The cluster that you want.
              required: [jobs]
              x-kubernetes-validations:
                - rule: >-
                    self.gateway.enabled || self.jobs.all(j, !has(j.autoscaling) ||
                    j.autoscaling.metrics.all(m, !has(m.external)))
                  fieldPath: .gateway.enabled
                  message: the metric pending_tasks needs the gateway
                - rule: "!has(self.runPolicy) || self.jobs.exists(j, j.runtime == 'Custom')"
                  fieldPath: .runPolicy
                  message: a run needs a job with runtime Custom, because Native tasks never end
                - rule: has(self.runPolicy) || self.jobs.all(j, !has(j.restartPolicy))
                  fieldPath: .jobs
                  message: restartPolicy needs spec.runPolicy; without it, tasks always restart
                - rule: has(self.runPolicy) == has(oldSelf.runPolicy)
                  fieldPath: .runPolicy
                  message: runPolicy cannot be added or removed; make a new cluster
                - rule: >-
                    (has(self.tls) ? self.tls.secretName : '') ==
                    (has(oldSelf.tls) ? oldSelf.tls.secretName : '')
                  fieldPath: .tls.secretName
                  message: tls is immutable; make a new cluster, or change what the Secret holds
                - rule: "!has(self.federation) || !has(self.tls) || !has(self.tls.enabled) || self.tls.enabled"
                  fieldPath: .federation
                  message: federation needs tls.enabled, because it opens the gateway to the outside
                - rule: >-
                    (has(self.scheduling) ? self.scheduling.podGroup : '') ==
                    (has(oldSelf.scheduling) ? oldSelf.scheduling.podGroup : '')
                  fieldPath: .scheduling
                  message: podGroup is immutable, as running pods cannot join one; make a new cluster
                - rule: "!has(self.federation) || self.gateway.enabled"
                  fieldPath: .federation
                  message: federation needs the gateway
              properties:
                port:
                  type: integer
                  description: The port on which tasks serve TensorFlow. Immutable.
                  default: 2222
                  minimum: 1
                  maximum: 65535
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: port is immutable}
                    - {rule: self != 9090, message: port 9090 is taken by health and metrics}
                suspend:
                  type: boolean
                  description: Drains and removes every task, and keeps each job's size for later.
                  default: false
                restartedAt:
                  type: object
                  description: >-
                    By job, when `kubectl tensor restart` last restarted it. It stands outside
                    jobs, because `kubectl apply` replaces that list whole.
                  additionalProperties: {type: string, maxLength: 64}
                jobs:
                  type: array
                  description: >-
                    The jobs, with at most 4,000 tasks in all, counting each one's replicas, else
                    maxReplicas, else 1.
                  minItems: 1
                  maxItems: 16
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  x-kubernetes-validations:
                    - rule: >-
                        self.map(j, has(j.replicas) ? j.replicas :
                        has(j.autoscaling) ? j.autoscaling.maxReplicas : 1).sum() <= 4000
                      message: replicas and maxReplicas add up to more than 4000 tasks
                  items:
                    type: object
                    required: [name]
                    x-kubernetes-validations:
                      - rule: "!has(self.replicas) || !has(self.autoscaling)"
                        fieldPath: .replicas
                        message: set replicas or autoscaling, not both
                      - rule: self.name != 'ps' || !has(self.autoscaling)
                        fieldPath: .autoscaling
                        message: the job ps holds the model, so it refuses autoscaling
                      - rule: >-
                          self.runtime == 'Custom' || !has(self.autoscaling) ||
                          self.autoscaling.metrics.all(m, !has(m.pods) ||
                          m.pods.metric.name in ['inflight_requests', 'requests_per_second'])
                        fieldPath: .autoscaling.metrics
                        message: >-
                          a Native job's Pods metrics are inflight_requests and requests_per_second
                      - rule: >-
                          !has(self.rollout.maxSurge) || self.runtime == 'Native' ||
                          has(self.autoscaling) || has(self.elastic) && self.elastic
                        fieldPath: .rollout.maxSurge
                        message: a job that is not elastic restarts as a group, and cannot surge
                      - rule: self.runtime == 'Native' || has(self.template)
                        fieldPath: .template
                        message: runtime Custom needs a template with a container named tensorflow
                      - rule: self.runtime == 'Custom' || !has(self.restartPolicy)
                        fieldPath: .restartPolicy
                        message: restartPolicy needs runtime Custom; Native tasks always restart
                      - rule: >-
                          !has(self.elastic) || self.elastic ||
                          self.runtime == 'Custom' && !has(self.autoscaling)
                        fieldPath: .elastic
                        message: Native jobs and jobs with autoscaling are always elastic
                      - rule: self.runtime == 'Custom' || !has(self.port)
                        fieldPath: .port
                        message: port needs runtime Custom; Native jobs use spec.port
                      - rule: >-
                          (has(self.port) ? self.port : 0) == (has(oldSelf.port) ? oldSelf.port : 0)
                        fieldPath: .port
                        message: port is immutable
                    properties:
                      name:
                        type: string
                        description: >-
                          The job's name in TensorFlow and in DNS. Not gateway, client or localhost.
                        maxLength: 20
                        pattern: ^[a-z][a-z0-9]*$
                        x-kubernetes-validations:
                          - rule: "!(self in ['gateway', 'client', 'localhost'])"
                            message: the names gateway, client and localhost are reserved
                      runtime:
                        type: string
                        description: >-
                          Native runs tensor-worker. Custom runs your own program, given TF_CONFIG.
                        enum: [Native, Custom]
                        default: Native
                      replicas:
                        type: integer
                        description: >-
                          Pins the size. Without it, the pool starts at 1, or at minReplicas, and
                          belongs to whoever scales it.
                        minimum: 0
                        maximum: 4000
                      port:
                        type: integer
                        description: >-
                          Replaces spec.port for a Custom job, as jobs that share a node's network
                          need. Immutable.
                        minimum: 1
                        maximum: 65535
                      elastic:
                        type: boolean
                        description: >-
                          Lets a Custom job's tasks come and go one by one, with a sparse TF_CONFIG.
                          Otherwise they restart together. Implied by autoscaling.
                      restartPolicy:
                        type: string
                        description: >-
                          What follows when a Custom task of a run exits. OnFailure, the default,
                          restarts it after a failure, and ExitCode after codes from 128 up. Always
                          restarts it after a success too, except in a job whose success is the
                          run's. A failure that is not restarted fails the run.
                        enum: [Always, OnFailure, Never, ExitCode]
                      drainSeconds:
                        type: integer
                        description: How long a task may finish its work before a planned removal.
                        default: 30
                        minimum: 0
                        maximum: 86400
                      forceDeleteAfterSeconds:
                        type: integer
                        description: >-
                          Force-deletes a pod this long after its grace period ended, as happens on
                          a lost node. Off by default, because the old process may still be running.
                        minimum: 0
                        maximum: 86400
                      disruptionBudget:
                        type: object
                        description: The pool's PodDisruptionBudget.
                        properties:
                          # It has no default here, which would change every stored job's hash.
                          enabled:
                            type: boolean
                            description: >-
                              True unless set. Turn it off if a budget of your own selects these
                              pods, as Kubernetes evicts no pod that has two.
                      template:
                        type: object
                        description: >-
                          A pod template. The task's container is named tensorflow; a Native job
                          gets one if there is none. A change starts a rollout.
                        x-kubernetes-preserve-unknown-fields: true
                      rollout:
                        type: object
                        description: How a changed template reaches the pods.
                        default: {}
                        properties:
                          type:
                            type: string
                            description: >-
                              RollingUpdate replaces pods, highest index first. OnDelete, the
                              default for a job named ps, waits until you delete them.
                            enum: [RollingUpdate, OnDelete]
                          maxUnavailable:
                            x-kubernetes-int-or-string: true
                            description: >-
                              How many tasks may be down at once, as a number or a percentage that
                              rounds down. Without maxSurge, it is at least 1.
                            default: 25%
                            # No CEL here: before 1.34, its cost estimate ignores the maxLength of an
                            # int-or-string, and the API server then refuses the whole CRD.
                            minimum: 0
                            pattern: ^(100|[1-9]?[0-9])%$
                          maxSurge:
                            x-kubernetes-int-or-string: true
                            description: >-
                              How many extra tasks a Native or elastic job may have while it rolls,
                              as a number or a percentage that rounds up. None by default.
                            minimum: 0
                            pattern: ^(100|[1-9]?[0-9])%$
                          partition:
                            type: integer
                            description: Indices below this stay on the last good revision.
                            default: 0
                            minimum: 0
                            maximum: 4000
                          minReadySeconds:
                            type: integer
                            description: How long a pod must be ready before the rollout moves on.
                            default: 0
                            minimum: 0
                            maximum: 86400
                          progressDeadlineSeconds:
                            type: integer
                            description: How long a rollout waits for a new pod before it fails.
                            default: 600
                            minimum: 1
                            maximum: 604800
                          autoRollback:
                            type: boolean
                            description: >-
                              Returns a failed rollout to the last good revision. A run never does.
                            default: true
                          revisionHistoryLimit:
                            type: integer
                            description: How many revisions to keep beside those in use.
                            default: 10
                            minimum: 0
                            maximum: 100
                        x-kubernetes-validations:
                          - rule: >-
                              !has(self.minReadySeconds) ||
                              self.progressDeadlineSeconds > self.minReadySeconds
                            fieldPath: .progressDeadlineSeconds
                            message: progressDeadlineSeconds must be above minReadySeconds
                      autoscaling:
                        type: object
                        description: Scales the job by the rules of a HorizontalPodAutoscaler.
                        required: [maxReplicas]
                        x-kubernetes-validations:
                          - rule: self.maxReplicas >= self.minReplicas
                            fieldPath: .maxReplicas
                            message: maxReplicas must not be below minReplicas
                          - rule: self.minReplicas > 0 || self.metrics.exists(m, has(m.external))
                            fieldPath: .minReplicas
                            message: minReplicas 0 needs the metric pending_tasks to wake the pool
                          - rule: >-
                              self.minReplicas > 0 || self.behavior.scaleUp.selectPolicy == 'Max' &&
                              self.behavior.scaleUp.policies.exists(p, p.type == 'Pods') ||
                              self.behavior.scaleUp.selectPolicy == 'Min' &&
                              self.behavior.scaleUp.policies.all(p, p.type == 'Pods')
                            fieldPath: .behavior.scaleUp
                            message: >-
                              minReplicas 0 needs scaleUp to select a policy of type Pods, because
                              no percentage leaves zero
                        properties:
                          minReplicas:
                            type: integer
                            description: The smallest size. 0 needs the metric pending_tasks.
                            default: 1
                            minimum: 0
                            maximum: 4000
                          maxReplicas:
                            type: integer
                            description: The largest size.
                            minimum: 1
                            maximum: 4000
                          metrics:
                            type: array
                            description: Each metric proposes a size, and the largest wins.
                            maxItems: 8
                            default:
                              - type: Resource
                                resource:
                                  name: cpu
                                  target: {type: Utilization, averageUtilization: 80}
                            items:
                              type: object
                              required: [type]
                              x-kubernetes-validations:
                                - rule: >-
                                    has(self.resource) == (self.type == 'Resource') &&
                                    has(self.pods) == (self.type == 'Pods') &&
                                    has(self.external) == (self.type == 'External')
                                  message: >-
                                    set the one of resource, pods and external that type names
                              properties:
                                type:
                                  type: string
                                  description: Which of the other fields is set.
                                  enum: [Resource, Pods, External]
                                resource:
                                  type: object
                                  description: >-
                                    The use of a Native task's tensorflow container, or of a Custom
                                    task's whole pod, which needs metrics-server.
                                  required: [name, target]
                                  properties:
                                    name:
                                      type: string
                                      description: The resource.
                                      enum: [cpu, memory]
                                    target:
                                      type: object
                                      description: The use to aim for.
                                      required: [type]
                                      x-kubernetes-validations:
                                        - rule: >-
                                            has(self.averageUtilization) ==
                                            (self.type == 'Utilization') &&
                                            has(dyn(self).averageValue) ==
                                            (self.type == 'AverageValue')
                                          message: >-
                                            set the one of averageUtilization and averageValue that
                                            type names
                                      properties:
                                        type:
                                          type: string
                                          description: Which of the other fields is set.
                                          enum: [Utilization, AverageValue]
                                        averageUtilization:
                                          type: integer
                                          description: A percentage of the pods' requests.
                                          minimum: 1
                                          maximum: 1000000
                                        averageValue: &averageValue
                                          # No type covers 0.5 and 500m. So it has none, CEL
                                          # sees it only through dyn(), and `not` refuses
                                          # booleans, lists and mappings.
                                          x-kubernetes-preserve-unknown-fields: true
                                          not: &otherTypes
                                            anyOf:
                                              - enum: [true, false]
                                              - not: {minItems: 1, maxItems: 0}
                                              - not: {minProperties: 1, maxProperties: 0}
                                          description: >-
                                            A quantity above 0 for each pod, such as 2, 0.5, 500m or
                                            1Gi.
                                          minimum: 0
                                          exclusiveMinimum: true
                                          maxLength: 32
                                          pattern: &positiveQuantity ^\+?(0*[1-9][0-9]*\.?[0-9]*|0*\.0*[1-9][0-9]*)([numkMGTPE]|[KMGTPE]i|[eE][-+]?0*[0-9]{1,18})?$
                                pods:
                                  type: object
                                  description: A gauge that each task serves in Prometheus' format.
                                  required: [metric, target]
                                  properties:
                                    metric:
                                      type: object
                                      description: Which gauge.
                                      required: [name]
                                      properties:
                                        name:
                                          type: string
                                          description: >-
                                            inflight_requests or requests_per_second for a Native
                                            job; any gauge for a Custom one, summed over its labels.
                                          maxLength: 200
                                          pattern: ^[a-zA-Z_:][a-zA-Z0-9_:]*$
                                    target:
                                      type: object
                                      description: The value to aim for.
                                      required: [type, averageValue]
                                      properties:
                                        type:
                                          type: string
                                          description: How the value is meant.
                                          enum: [AverageValue]
                                        averageValue: *averageValue
                                external:
                                  type: object
                                  description: The work that clients have queued or running here.
                                  required: [metric, target]
                                  properties:
                                    metric:
                                      type: object
                                      description: Which metric.
                                      required: [name]
                                      properties:
                                        name:
                                          type: string
                                          description: The metric's name.
                                          enum: [pending_tasks]
                                    target:
                                      type: object
                                      description: The value to aim for.
                                      required: [type]
                                      x-kubernetes-validations:
                                        - rule: >-
                                            has(dyn(self).value) == (self.type == 'Value') &&
                                            has(dyn(self).averageValue) ==
                                            (self.type == 'AverageValue')
                                          message: >-
                                            set the one of value and averageValue that type names
                                      properties:
                                        type:
                                          type: string
                                          description: Which of the other fields is set.
                                          enum: [AverageValue, Value]
                                        averageValue: *averageValue
                                        value:
                                          x-kubernetes-preserve-unknown-fields: true
                                          not: *otherTypes
                                          description: >-
                                            A quantity above 0 for the whole job, such as 2 or 500m.
                                          minimum: 0
                                          exclusiveMinimum: true
                                          maxLength: 32
                                          pattern: *positiveQuantity
                          behavior:
                            type: object
                            description: How fast the size may change.
                            default: {}
                            properties:
                              scaleUp:
                                type: object
                                description: The rules for growing.
                                default: {}
                                properties:
                                  stabilizationWindowSeconds:
                                    type: integer
                                    description: Grows only to the lowest proposal of this long.
                                    default: 0
                                    minimum: 0
                                    maximum: 3600
                                  selectPolicy: &selectPolicy
                                    type: string
                                    description: >-
                                      Max takes the policy that allows the biggest change, Min the
                                      smallest, and Disabled allows none.
                                    enum: [Max, Min, Disabled]
                                    default: Max
                                  tolerance: &tolerance
                                    # Untyped, so that 0.05 is accepted as an HPA accepts it.
                                    x-kubernetes-preserve-unknown-fields: true
                                    description: >-
                                      How far a metric may stray from its target, as a fraction,
                                      before it proposes a change.
                                    default: "0.1"
                                    minimum: 0
                                    maxLength: 32
                                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)[num]?$
                                  policies:
                                    type: array
                                    description: Limits on growth.
                                    minItems: 1
                                    maxItems: 8
                                    default:
                                      - {type: Pods, value: 4, periodSeconds: 15}
                                      - {type: Percent, value: 100, periodSeconds: 15}
                                    items: &policy
                                      type: object
                                      required: [type, value, periodSeconds]
                                      properties:
                                        type:
                                          type: string
                                          description: The unit of value.
                                          enum: [Pods, Percent]
                                        value:
                                          type: integer
                                          description: The largest change within one period.
                                          minimum: 1
                                          maximum: 2147483647
                                        periodSeconds:
                                          type: integer
                                          description: The length of the sliding period.
                                          minimum: 1
                                          maximum: 1800
                              scaleDown:
                                type: object
                                description: The rules for shrinking.
                                default: {}
                                properties:
                                  stabilizationWindowSeconds:
                                    type: integer
                                    description: Shrinks only to the highest proposal of this long.
                                    default: 300
                                    minimum: 0
                                    maximum: 3600
                                  selectPolicy: *selectPolicy
                                  tolerance: *tolerance
                                  policies:
                                    type: array
                                    description: Limits on shrinking.
                                    minItems: 1
                                    maxItems: 8
                                    default:
                                      - {type: Percent, value: 100, periodSeconds: 15}
                                    items: *policy
                runPolicy:
                  type: object
                  description: Makes the cluster a run, which ends as Succeeded or Failed.
                  properties:
                    successPolicy:
                      type: string
                      description: >-
                        Default waits for task 0 of the first Custom job among chief, master and
                        worker. AllWorkers waits for every task of worker. Without such a job, both
                        wait for every Custom task.
                      enum: [Default, AllWorkers]
                      default: Default
                    waitForEvaluator:
                      type: boolean
                      description: >-
                        Ends the run only once the Custom job evaluator has succeeded too. The
                        evaluator must then exit by itself.
                    backoffLimit:
                      type: integer
                      description: How many failures are followed by a restart.
                      default: 6
                      minimum: 0
                      maximum: 2147483647
                    activeDeadlineSeconds:
                      type: integer
                      description: Fails the run this long after it started or last resumed.
                      minimum: 1
                      maximum: 2147483647
                    cleanPodPolicy:
                      type: string
                      description: >-
                        Which pods go when the run ends. Running keeps those that have exited, with
                        their logs.
                      enum: [All, Running, None]
                      default: Running
                    ttlSecondsAfterFinished:
                      type: integer
                      description: Deletes the TensorCluster this long after the run ends.
                      minimum: 0
                      maximum: 2147483647
                gateway:
                  type: object
                  description: The one port through which clients reach every task.
                  default: {}
                  properties:
                    enabled:
                      type: boolean
                      description: Runs the gateway.
                      default: true
                    maxConnections:
                      type: integer
                      description: How many connections it relays at once.
                      default: 1024
                      minimum: 1
                      maximum: 100000
                    queueLengthLimit:
                      type: integer
                      description: How many more may wait, for each client, before it gets a 503.
                      default: 50
                      minimum: 0
                      maximum: 100000
                    template:
                      type: object
                      description: >-
                        A pod template, in which the gateway's container is named gateway. A change
                        restarts the gateway.
                      x-kubernetes-preserve-unknown-fields: true
                scheduling:
                  type: object
                  description: Has a gang scheduler start ps, a chief and fixed jobs all together.
                  required: [podGroup]
                  x-kubernetes-validations:
                    - rule: self.podGroup == 'Volcano' || !has(self.queue)
                      fieldPath: .queue
                      message: only Volcano has queues; for Kueue, label the cluster
                    - rule: self.podGroup == 'SchedulerPlugins' || !has(self.scheduleTimeoutSeconds)
                      fieldPath: .scheduleTimeoutSeconds
                      message: only SchedulerPlugins has this timeout
                  properties:
                    podGroup:
                      type: string
                      description: Whose PodGroup to make. Immutable.
                      enum: [Volcano, SchedulerPlugins]
                    schedulerName:
                      type: string
                      description: >-
                        For pods whose template names none: volcano or scheduler-plugins-scheduler
                        by default.
                      maxLength: 253
                    queue:
                      type: string
                      description: Volcano's queue.
                      maxLength: 253
                    priorityClassName:
                      type: string
                      description: For Volcano's PodGroup, and for pods whose template names none.
                      maxLength: 253
                    minAvailable:
                      type: integer
                      description: >-
                        Starts when any this many of the cluster's tasks fit, in place of the rule
                        above.
                      minimum: 1
                      maximum: 4000
                    minResources:
                      type: object
                      description: The PodGroup's minResources, as quantities by name.
                      x-kubernetes-preserve-unknown-fields: true
                    scheduleTimeoutSeconds:
                      type: integer
                      description: How long the scheduler plugins hold a part of the group.
                      minimum: 1
                      maximum: 2147483647
                tls:
                  type: object
                  description: Mutual TLS for Native tasks and the gateway. Immutable.
                  x-kubernetes-validations:
                    - rule: "!has(self.enabled) || self.enabled || self.secretName == ''"
                      fieldPath: .enabled
                      message: secretName does nothing unless enabled is true
                  properties:
                    enabled:
                      type: boolean
                      description: >-
                        Demands a certificate of this cluster from whoever connects. If it is left
                        out, a new cluster that has a Native job, a secretName or a federation does
                        so, and a running one stays as it is.
                    secretName:
                      type: string
                      description: >-
                        A Secret with ca.crt, tls.crt and tls.key. Without one, the operator makes
                        and renews NAME-tls.
                      default: ""
                      maxLength: 253
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$
                federation:
                  type: object
                  description: Joins clusters at other sites, so that a client uses all their workers.
                  required: [name]
                  properties:
                    name:
                      type: string
                      description: What the clusters of one federation share, besides their CA.
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                    address:
                      type: string
                      description: HOST:PORT, at which other sites reach this gateway's port 8080.
                      maxLength: 260
                      pattern: ^([A-Za-z0-9.-]+|\[[0-9A-Fa-f:.]+\]):([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])$
                    serviceType:
                      type: string
                      description: >-
                        Makes the Service NAME-site, whose address is used unless one is given.
                      enum: [LoadBalancer, NodePort]
                    overflow:
                      type: boolean
                      description: >-
                        Counts as pending_tasks only what the sites without this flag have no room
                        for.
                      default: false
                networkPolicy:
                  type: object
                  description: Who may connect. Without tls, TensorFlow's port runs anyone's code.
                  default: {}
                  properties:
                    enabled:
                      type: boolean
                      description: >-
                        Admits only this namespace, allowFrom, and the operator to metrics ports.
                      default: true
                    allowFrom:
                      type: array
                      description: More peers to admit, written as in a NetworkPolicy's from.
                      default: []
                      maxItems: 32
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              description: What the operator last saw.
              # Flux takes an object that has no status for healthy.
              default: {observedGeneration: -1}
              properties:
                observedGeneration:
                  type: integer
                  description: The generation of the spec that this describes.
                summary:
                  type: string
                  description: The reason of the most telling condition.
                tasks:
                  type: string
                  description: Ready and wanted tasks, such as 3/4.
                jobs:
                  type: array
                  description: Each job's size. Its TensorPool has more.
                  items:
                    type: object
                    properties:
                      name: {type: string, description: The job.}
                      replicas: {type: integer, description: How many tasks it wants.}
                      readyReplicas: {type: integer, description: How many are ready.}
                startTime:
                  type: string
                  format: date-time
                  description: When the run started or last resumed.
                completionTime:
                  type: string
                  format: date-time
                  description: When the run ended.
                failures:
                  type: integer
                  description: The failures that count against backoffLimit.
                sites:
                  type: array
                  description: The sites of its federation, with this one first.
                  items:
                    type: object
                    properties:
                      name: {type: string, description: The site.}
                      address: {type: string, description: Where its gateway is reached.}
                      connected: {type: boolean, description: Whether clients here use its tasks.}
                      readyTasks: {type: integer, description: How many tasks it offers.}
                      message: {type: string, description: Why it is not connected.}
                conditions:
                  type: array
                  description: >-
                    Ready, Progressing, Degraded and Encrypted. A run adds Succeeded and Failed,
                    and a federation adds Federated.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, description: Which condition.}
                      status: {type: string, description: True or False.}
                      reason: {type: string, description: "The cause, for programs."}
                      message: {type: string, description: "The cause, for people."}
                      observedGeneration: {type: integer, description: The generation described.}
                      lastTransitionTime:
                        {type: string, format: date-time, description: When status last changed.}
