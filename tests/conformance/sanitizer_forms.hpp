// compute-sanitizer misjudges two uses of mbarriers that PTX permits. Each preamble here replaces one of them
// with a slower form that orders the same accesses, so that the tool can check the rest of a kernel.
#pragma once

#include <string>
#include <utility>

#include "cuda/driver/compiler.hpp"

namespace tilemul::conformance {

// For racecheck. Otherwise one lane arrives for its whole warp.
inline constexpr const char* every_lane_arrives = "#define TILEMUL_EVERY_LANE_ARRIVES\n";

// For synccheck. Otherwise cp.async.mbarrier.arrive has the barrier wait for them.
inline constexpr const char* loaders_wait_for_copies =
    "#include \"cuda/ptx/memory.cuh\"\n"
    "#define hold_for_copies(barrier) commit_copies(), ptx::wait_for_copies<0>()\n";

class CompilerWithPreamble final : public cuda::Compiler {
 public:
  explicit CompilerWithPreamble(std::string preamble) : preamble_(std::move(preamble)) {}

  std::string identity(const Settings& settings) override { return preamble_ + nvrtc_->identity(settings); }
  std::vector<std::string> options() override { return nvrtc_->options(); }

  cuda::Compiled compile(const cuda::Program& program, const Settings& settings) override {
    cuda::Program changed = program;
    changed.source.insert(0, preamble_);
    return nvrtc_->compile(changed, settings);
  }

 private:
  std::string preamble_;
  std::shared_ptr<cuda::Compiler> nvrtc_ = cuda::make_nvrtc_compiler();
};

}  // namespace tilemul::conformance
