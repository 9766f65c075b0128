#include "cpu/backend.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/text.hpp"
#include "cpu/loops.hpp"
#include "cpu/memory.hpp"
#include "cpu/processor.hpp"
#include "cpu/thread_count.hpp"

namespace tilemul::cpu {
namespace {

constexpr double nominal_cycles_per_second = 3e9;

int thread_limit(const Settings& settings) {
  if (settings.num_threads == 0) return default_thread_count();
  return static_cast<int>(std::min<std::int64_t>(settings.num_threads, max_threads));
}

void require_dense(const Problem& problem) {
  if (!problem.a_encoding.is_dense() || !problem.b_encoding.is_dense() || problem.grouping ||
      is_float8(problem.a.dtype) || is_float8(problem.out.dtype) ||
      (problem.c && is_float8(problem.c->dtype))) {
    fail(ErrorCode::unsupported, "the CPU's kernels take only dense, ungrouped operands without FP8");
  }
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Schedule& schedule, bool swapped) : schedule_(schedule), swapped_(swapped) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return scratch_bytes() + cache_line_bytes; }

  void run(const Arguments& given, void* workspace, Stream /*stream*/) const override {
    Arguments arguments = given;
    if (swapped_) std::swap(arguments.a, arguments.b);
    std::size_t space = workspace_bytes();
    std::align(cache_line_bytes, scratch_bytes(), workspace, space);
    run_loops(schedule_, arguments, static_cast<std::byte*>(workspace));
  }

 private:
  [[nodiscard]] std::size_t scratch_bytes() const { return schedule_.threads * schedule_.scratch.bytes; }

  Schedule schedule_;
  bool swapped_;
};

class CpuBackend final : public Backend {
 public:
  std::vector<Device> devices() override { return {Device::cpu()}; }
  std::string model_name(Device /*device*/) override { return processor_name(); }

  Ranking rank(const Request& request, Search search) override {
    require_dense(request.problem);
    const InstructionSet& isa = instruction_set(request.settings.isa);
    const KernelSet kernels = isa.kernels(request.problem.a.dtype);
    Ranking ranking;
    for (const Method method : all_methods) {
      const std::string_view reason = objection(request, kernels, method);
      if (reason.empty()) {
        const double cycles = total_cycles(oriented(request.problem, method), kernels, method.path);
        ranking.candidates.push_back({kernel_name(isa.name, method), cycles / nominal_cycles_per_second});
      } else if (search == Search::exhaustive) {
        ranking.refusals.push_back({kernel_name(isa.name, method), std::string(reason)});
      }
    }
    std::ranges::stable_sort(ranking.candidates, {}, &Candidate::estimated_seconds);
    return ranking;
  }

  std::unique_ptr<Executable> build(const Request& request, std::string_view kernel) override {
    require_dense(request.problem);
    const InstructionSet& isa = instruction_set(request.settings.isa);
    const KernelSet kernels = isa.kernels(request.problem.a.dtype);
    const auto* method =
        std::ranges::find(all_methods, kernel, [&](Method each) { return kernel_name(isa.name, each); });
    if (method == all_methods.end()) {
      fail(ErrorCode::invalid_argument, "kernel \"", kernel, "\" is not one of the CPU's, which are cpu_",
           isa.name,
           "_packed, _rows and _dots, each also with _swapped. The setting cpu.isa selects other instruction "
           "sets.");
    }
    if (const std::string_view reason = objection(request, kernels, *method); !reason.empty()) {
      fail(ErrorCode::unsupported, "kernel \"", kernel, "\" cannot serve this multiply: ", reason,
           ". explain() lists the kernels that can.");
    }
    return std::make_unique<CpuExecutable>(make_schedule(oriented(request.problem, *method), kernels,
                                                         method->path, thread_limit(request.settings)),
                                           method->swapped);
  }

  void* allocate(Device /*device*/, std::size_t bytes, Stream /*stream*/) override {
    return allocate_memory(bytes);
  }

  void release(Device /*device*/, void* memory, Stream /*stream*/) noexcept override {
    release_memory(memory);
  }

  void copy(Device /*device*/, void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
};

}  // namespace

std::unique_ptr<Backend> make_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace tilemul::cpu
