// Names the worker's Prometheus metrics that the autoscaler, the gateway and the CLI read.
#pragma once

namespace tensor::topology {

inline constexpr const char* cpu_series = "process_cpu_seconds_total";
inline constexpr const char* memory_series = "process_resident_memory_bytes";
inline constexpr const char* in_flight_series = "tensor_worker_inflight_requests";
inline constexpr const char* requests_series = "tensor_worker_requests_total";
inline constexpr const char* idle_series = "tensor_worker_idle_seconds";

}  // namespace tensor::topology
