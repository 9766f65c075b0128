// The steps of the loss, other than its multiplies, on the CPU.
#pragma once

#include "loss/job.hpp"

namespace tilemul::cpu {

[[nodiscard]] Step loss_step(const loss::Job& job, const Settings& settings);

}  // namespace tilemul::cpu
