// Names every condition type and reason that a status can hold. Users match on these, so none may
// change. A test checks that docs/troubleshooting.md explains each of them.
#pragma once

namespace tensor::condition {
inline constexpr auto ready = "Ready";
inline constexpr auto progressing = "Progressing";
inline constexpr auto degraded = "Degraded";
inline constexpr auto succeeded = "Succeeded";
inline constexpr auto failed = "Failed";
inline constexpr auto federated = "Federated";
inline constexpr auto encrypted = "Encrypted";
inline constexpr auto able_to_scale = "AbleToScale";
inline constexpr auto scaling_active = "ScalingActive";
inline constexpr auto scaling_limited = "ScalingLimited";
}  // namespace tensor::condition

namespace tensor::reason {
// Ready and Progressing share these.
inline constexpr auto tasks_ready = "TasksReady";
inline constexpr auto tasks_not_ready = "TasksNotReady";
inline constexpr auto suspended = "Suspended";
inline constexpr auto finished = "Finished";
inline constexpr auto reconciling = "Reconciling";
inline constexpr auto gateway_not_ready = "GatewayNotReady";
inline constexpr auto starting = "Starting";
inline constexpr auto queued = "Queued";
inline constexpr auto scaling_down = "ScalingDown";
inline constexpr auto rolling_update = "RollingUpdate";
inline constexpr auto rolling_back = "RollingBack";
inline constexpr auto complete = "Complete";
inline constexpr auto stopped = "Stopped";
inline constexpr auto partitioned = "Partitioned";
inline constexpr auto on_delete = "OnDelete";
// These belong to Degraded.
inline constexpr auto healthy = "Healthy";
inline constexpr auto invalid_template = "InvalidTemplate";
inline constexpr auto pod_failing = "PodFailing";
inline constexpr auto rolled_back = "RolledBack";
inline constexpr auto progress_deadline_exceeded = "ProgressDeadlineExceeded";
inline constexpr auto quota_exceeded = "QuotaExceeded";
inline constexpr auto refused = "Refused";
inline constexpr auto name_taken = "NameTaken";
inline constexpr auto too_many_tasks = "TooManyTasks";
inline constexpr auto unschedulable = "Unschedulable";
inline constexpr auto pod_stuck = "PodStuck";
inline constexpr auto invalid_secret = "InvalidSecret";
inline constexpr auto scheduler_missing = "SchedulerMissing";
// These belong to Federated.
inline constexpr auto sites_connected = "SitesConnected";
inline constexpr auto site_missing = "SiteMissing";
inline constexpr auto federation_off = "FederationOff";
inline constexpr auto no_address = "NoAddress";
inline constexpr auto site_taken = "SiteTaken";
inline constexpr auto etcd_unreachable = "EtcdUnreachable";
// These belong to Encrypted.
inline constexpr auto mutual_tls = "MutualTLS";
inline constexpr auto open = "Open";
inline constexpr auto no_native_job = "NoNativeJob";
// These belong to a run's Succeeded and Failed.
inline constexpr auto running = "Running";
inline constexpr auto completed = "Completed";
inline constexpr auto task_failed = "TaskFailed";
inline constexpr auto backoff_limit_exceeded = "BackoffLimitExceeded";
inline constexpr auto deadline_exceeded = "DeadlineExceeded";
// The autoscaler's conditions have the HPA's own reasons.
inline constexpr auto succeeded_get_scale = "SucceededGetScale";
inline constexpr auto ready_for_new_scale = "ReadyForNewScale";
inline constexpr auto succeeded_rescale = "SucceededRescale";
inline constexpr auto scale_up_stabilized = "ScaleUpStabilized";
inline constexpr auto scale_down_stabilized = "ScaleDownStabilized";
inline constexpr auto valid_metric_found = "ValidMetricFound";
inline constexpr auto scaling_disabled = "ScalingDisabled";
inline constexpr auto failed_get_resource_metric = "FailedGetResourceMetric";
inline constexpr auto failed_get_pods_metric = "FailedGetPodsMetric";
inline constexpr auto failed_get_external_metric = "FailedGetExternalMetric";
inline constexpr auto desired_within_range = "DesiredWithinRange";
inline constexpr auto too_many_replicas = "TooManyReplicas";
inline constexpr auto too_few_replicas = "TooFewReplicas";
inline constexpr auto scale_up_limit = "ScaleUpLimit";
inline constexpr auto scale_down_limit = "ScaleDownLimit";
}  // namespace tensor::reason
