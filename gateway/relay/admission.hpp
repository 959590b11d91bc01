// Admission shares the gateway's maxConnections fairly: each client has its own queue, and a freed
// place goes to the waiting client that holds the fewest. Relay calls it. It is not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

namespace tensor::gateway {

class Admission {
 public:
  using Ticket = std::uint64_t;
  enum class Decision { Admitted, Queued, Refused };
  // All queues together hold at most this many full ones, however many names clients use.
  static constexpr std::size_t max_queues = 64;

  Admission(std::size_t max_connections, std::size_t queue_length_limit)
      : max_connections_(max_connections), queue_length_limit_(queue_length_limit) {}

  Decision arrive(const std::string& client, Ticket ticket);
  void leave_queue(const std::string& client, Ticket ticket);
  // Frees one of the client's places, and returns the ticket that now has it.
  std::optional<Ticket> release(const std::string& client);

  // Returns the client that holds the most, if it would still hold no fewer than `waiting` after
  // giving that one a place.
  [[nodiscard]] std::optional<std::string> over_its_share(const std::string& waiting) const;

  [[nodiscard]] std::size_t held() const { return held_; }
  [[nodiscard]] std::size_t queued() const { return queued_; }

 private:
  struct Client {
    std::size_t held = 0;
    std::uint64_t turn = 0;  // Of clients that hold equally many, the lowest goes first.
    std::deque<Ticket> queue;
  };
  void forget_if_gone(const std::string& client);

  std::size_t max_connections_;
  std::size_t queue_length_limit_;
  std::size_t held_ = 0;
  std::size_t queued_ = 0;
  std::uint64_t turns_ = 0;
  std::map<std::string, Client> clients_;
};

}  // namespace tensor::gateway
