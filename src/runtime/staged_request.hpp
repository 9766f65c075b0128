// A multiply in two stages. Where a back end's kernels do not make a quantised result, they store its values
// as float32 in the workspace, and the steps of quantize() follow. The back end sees only the first stage.
#pragma once

#include "core/backend.hpp"

namespace tilemul::runtime {

class StagedRequest {
 public:
  StagedRequest(Backend& backend, Request request);

  // What kernels are ranked, tuned and built for.
  [[nodiscard]] const Request& multiply() const { return multiply_; }

  // Both stages, from the back end's steps for the first.
  [[nodiscard]] Steps complete(Steps multiply) const;

  // For explain(): a line for each result that waits for the second stage, each after a line break.
  [[nodiscard]] std::string text() const;

 private:
  [[nodiscard]] bool is_staged(std::size_t result) const;

  Backend& backend_;
  Request multiply_;
  std::optional<EpilogueLayouts> wanted_;  // The caller's epilogue, if multiply_ has another.
};

}  // namespace tilemul::runtime
