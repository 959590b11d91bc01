#include "gateway/relay/admission.hpp"

#include <algorithm>
#include <utility>

namespace tensor::gateway {

Admission::Decision Admission::arrive(const std::string& client, Ticket ticket) {
  auto& state = clients_[client];
  if (held_ < max_connections_) {
    ++held_;
    ++state.held;
    return Decision::Admitted;
  }
  if (state.queue.size() >= queue_length_limit_ || queued_ >= max_queues * queue_length_limit_) {
    forget_if_gone(client);
    return Decision::Refused;
  }
  if (state.queue.empty()) state.turn = ++turns_;
  state.queue.push_back(ticket);
  ++queued_;
  return Decision::Queued;
}

void Admission::leave_queue(const std::string& client, Ticket ticket) {
  queued_ -= std::erase(clients_[client].queue, ticket);
  forget_if_gone(client);
}

std::optional<Admission::Ticket> Admission::release(const std::string& client) {
  --clients_.at(client).held;
  forget_if_gone(client);
  Client* next = nullptr;
  for (auto& [name, state] : clients_) {
    if (state.queue.empty()) continue;
    if (next == nullptr || std::pair(state.held, state.turn) < std::pair(next->held, next->turn)) {
      next = &state;
    }
  }
  if (next == nullptr) {
    --held_;
    return std::nullopt;
  }
  const Ticket ticket = next->queue.front();
  next->queue.pop_front();
  --queued_;
  ++next->held;
  next->turn = ++turns_;
  return ticket;
}

std::optional<std::string> Admission::over_its_share(const std::string& waiting) const {
  const auto waiter = clients_.find(waiting);
  if (waiter == clients_.end()) return std::nullopt;
  const auto most =
      std::ranges::max_element(clients_, {}, [](const auto& entry) { return entry.second.held; });
  if (most->second.held < waiter->second.held + 2) return std::nullopt;
  return most->first;
}

void Admission::forget_if_gone(const std::string& client) {
  const auto found = clients_.find(client);
  if (found->second.held == 0 && found->second.queue.empty()) clients_.erase(found);
}

}  // namespace tensor::gateway
