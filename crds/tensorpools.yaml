apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tensorpools.tensor-operator.dev
  annotations:
    # Deleting a CRD deletes every cluster, so neither Argo CD nor Flux may prune it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: tensor-operator.dev
  scope: Namespaced
  names:
    kind: TensorPool
    listKind: TensorPoolList
    plural: tensorpools
    singular: tensorpool
    shortNames: [tp]
    categories: [tensor]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Up-to-date, type: integer, jsonPath: .status.updatedReplicas}
        - {name: Min, type: integer, jsonPath: .status.autoscaling.minReplicas}
        - {name: Max, type: integer, jsonPath: .status.autoscaling.maxReplicas}
        - {name: Status, type: string, jsonPath: .status.summary}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Revision, type: string, priority: 1, jsonPath: .status.updateRevision}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Progressing")].message'
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            The tasks of one job of a TensorCluster. The operator makes it. Scale it here, and
            change everything else on the TensorCluster.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: The pool's size, and the job that it runs.
              required: [cluster, job]
              x-kubernetes-validations:
                - rule: "!has(self.pinnedReplicas) || self.replicas == self.pinnedReplicas"
                  fieldPath: .replicas
                  message: >-
                    spec.jobs[].replicas of the TensorCluster pins this size; change it there, or
                    remove it
                - rule: self.cluster == oldSelf.cluster && self.job == oldSelf.job
                  message: cluster and job are immutable
              properties:
                cluster:
                  type: string
                  description: The TensorCluster's name.
                  maxLength: 55
                job:
                  type: string
                  description: The job's name.
                  maxLength: 20
                replicas:
                  type: integer
                  description: The size, which the scale subresource writes.
                  default: 1
                  minimum: 0
                  maximum: 2147483647
                pinnedReplicas:
                  type: integer
                  description: The job's replicas, if it has them.
                drainSeconds:
                  type: integer
                  description: The job's drainSeconds, which still apply once the job is removed.
                forceDeleteAfterSeconds:
                  type: integer
                  description: The job's own, which still applies once the job is removed.
                jobHash:
                  type: string
                  description: >-
                    Changes with the job, so that generation does too. Empty once it is removed.
            status:
              type: object
              description: What the operator last saw, and what it must not forget.
              properties:
                observedGeneration:
                  type: integer
                  description: The generation of the spec that this describes.
                summary: {type: string, description: The reason of the most telling condition.}
                selector: {type: string, description: The label selector of the pods.}
                desiredReplicas:
                  type: integer
                  description: The size aimed for, after suspension and the limit on tasks.
                replicas: {type: integer, description: "Pods, in any state."}
                readyReplicas: {type: integer, description: Pods that are ready and not draining.}
                updatedReplicas: {type: integer, description: Pods of updateRevision.}
                drainingReplicas: {type: integer, description: Pods that are on their way out.}
                currentRevision: {type: string, description: The last good revision.}
                updateRevision: {type: string, description: The revision of the job's template.}
                workerImage:
                  type: string
                  description: The default worker image that this pool is pinned to.
                newerWorkerImage:
                  type: string
                  description: The image that the next template change or restart moves it to.
                rollout:
                  type: object
                  description: The progress of the rollout.
                  properties:
                    waitingSince:
                      type: string
                      format: date-time
                      description: When progressDeadlineSeconds started to count.
                    availableBefore:
                      type: integer
                      description: How many updated pods were available then.
                    failure:
                      type: string
                      description: Why updateRevision was rolled back, if it was.
                group:
                  type: object
                  description: For a Custom job whose tasks restart together.
                  properties:
                    restarts: {type: integer, description: How many restarts this job caused.}
                    formed: {type: string, description: The last group that had all of its pods.}
                run:
                  type: object
                  description: What has become of the tasks of a run.
                  properties:
                    succeeded:
                      type: array
                      description: The indices that have succeeded.
                      items: {type: integer}
                    group:
                      type: string
                      description: In a fixed job, the group that they ran in. A new one runs them again.
                    failures: {type: integer, description: How often tasks have failed.}
                    countedPods:
                      type: array
                      description: The UIDs of failed pods that are counted and still exist.
                      items: {type: string}
                    lastFailure:
                      type: object
                      description: The latest failure.
                      properties:
                        index: {type: integer, description: The task.}
                        exitCode: {type: integer, description: Its exit code.}
                        message: {type: string, description: Its last words.}
                        time: {type: string, format: date-time, description: When it was seen.}
                        fatal: {type: boolean, description: Whether restartPolicy ends the run.}
                autoscaling:
                  type: object
                  description: The autoscaler's view, as of its last decision or changed condition.
                  properties:
                    minReplicas: {type: integer, description: The job's minReplicas.}
                    maxReplicas: {type: integer, description: The job's maxReplicas.}
                    wantedReplicas:
                      type: integer
                      description: What the metrics ask for, before windows and limits.
                    explanation: {type: string, description: Why the size is what it is.}
                    heldUntil:
                      type: string
                      format: date-time
                      description: When the window or policy that holds the size next gives way.
                    waking:
                      type: boolean
                      description: minReplicas was raised from 0, and the size has yet to follow.
                    readings:
                      type: array
                      description: The metrics that could be read.
                      items:
                        type: object
                        properties:
                          name: {type: string, description: The metric.}
                          value: {type: string, description: Its value.}
                          target: {type: string, description: Its target.}
                    scaleEvents:
                      type: array
                      description: >-
                        The last ten changes, and any others that a policy still counts. Each is
                        stored before it is made.
                      items:
                        type: object
                        properties:
                          time: {type: string, format: date-time, description: When.}
                          from: {type: integer, description: The size before.}
                          to: {type: integer, description: The size after.}
                          reason: {type: string, description: Why.}
                          pending: {type: boolean, description: It has not been seen made yet.}
                conditions:
                  type: array
                  description: >-
                    Ready, Progressing and Degraded; autoscaling adds AbleToScale, ScalingActive
                    and ScalingLimited.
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
