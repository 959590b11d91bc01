// Gives tests a membership with a task in each state.
#pragma once

#include "domain/topology/membership.hpp"

namespace tensor::gateway {

inline topology::Membership demo() {
  using topology::TaskState;
  return {.uid = "u",
          .cluster = "demo",
          .ns = "ml",
          .address_pattern = "{job}-{index}.demo.ml.svc:2222",
          .port = 2222,
          .jobs = {{"ps", {.tasks = {{0, "fd00::7", TaskState::Ready, "p-0"}}}},
                   {"worker",
                    {.tasks = {{0, "10.0.0.1", TaskState::Ready, "a-0"},
                               {1, "10.0.0.2", TaskState::Draining, "b-0"},
                               {2, "", TaskState::Starting, "c-0"}}}}}};
}

}  // namespace tensor::gateway
