#include "domain/topology/names.hpp"

namespace tensor::topology {

std::string pool_name(const std::string& cluster, const std::string& job) {
  return cluster + "-" + job;
}
std::string pod_name(const std::string& cluster, const TaskId& task) {
  return cluster + "-" + hostname(task);
}
std::string hostname(const TaskId& task) { return task.job + "-" + std::to_string(task.index); }
std::string membership_name(const std::string& cluster) { return cluster + "-membership"; }
std::string gateway_name(const std::string& cluster) { return cluster + "-gateway"; }
std::string site_name(const std::string& cluster) { return cluster + "-site"; }

int Addressing::port_of(const std::string& job) const {
  const auto found = job_ports.find(job);
  return found == job_ports.end() ? port : found->second;
}
std::string Addressing::subdomain() const {
  return cluster + "." + ns + ".svc" + (domain.empty() ? "" : "." + domain);
}
std::string Addressing::host(const TaskId& task) const {
  return hostname(task) + "." + subdomain();
}
std::string Addressing::address(const TaskId& task) const {
  return host(task) + ":" + std::to_string(port_of(task.job));
}
std::string Addressing::pattern() const {
  return "{job}-{index}." + subdomain() + ":" + std::to_string(port);
}

std::string Addressing::gateway_host() const {
  return Addressing{.cluster = gateway_name(cluster), .ns = ns, .domain = domain}.subdomain();
}

}  // namespace tensor::topology
