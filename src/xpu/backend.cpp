// The xpu back end: ties together the planner, the kernel store and the launch code.
#include "xpu/backend.hpp"

#include <algorithm>

#include "xpu/engine.hpp"
#include "xpu/planner.hpp"
#include "xpu/steps.hpp"

namespace tilemul::xpu {
namespace {

class XpuBackend final : public Backend {
 public:
  explicit XpuBackend(std::string built_ins) : built_ins_(std::move(built_ins)) {}

  std::vector<Device> devices() override { return listed_devices(*current_settings(DeviceKind::xpu)); }
  std::string model_name(Device device) override { return hardware_of(device).model; }

  Ranking rank(const Request& request, Search /*search*/) override {
    return rank_tilings(request, hardware(request.problem.device));
  }

  // The plain kernel is always built, for the runs whose pointers block loads refuse.
  Steps build(const Request& request, std::string_view kernel) override {
    const Tiling& tiling = *std::ranges::find(tilings, find(request, kernel).kernel, &Tiling::name);
    const Device device = request.problem.device;
    const Hardware gpu = hardware(device);
    const EngineFit fit = fit_engine(request);
    const auto& layouts = request.problem.epilogue;
    const EpilogueProgram* const epilogue = layouts ? layouts->program.get() : nullptr;
    const auto launch = [&](const Tiling& tiles, std::optional<EngineInputs> inputs) {
      const Program program = program_for(gpu, tiles, sums_of(fit.shape), epilogue, inputs, built_ins_);
      return Launch{store_.get(device, program, request.settings),
                    static_cast<std::size_t>(work_groups(request, gpu, tiles)),
                    static_cast<std::size_t>(tiles.work_items())};
    };
    return multiply_steps(context_of(device), request.problem, fit.shape, tiling.rows,
                          launch(plain_tiling, std::nullopt),
                          tiling.uses_engine ? std::optional(launch(tiling, fit.inputs)) : std::nullopt);
  }

  // The only conversions are those of an epilogue or a layer, whose jobs have places and no addresses.
  Step convert(const formats::Job& job) override {
    if (std::holds_alternative<std::monostate>(job.places.dense)) return nullptr;
    const Program program = quantizing_program(hardware(job.device));
    return quantizing_step(context_of(job.device), job,
                           store_.get(job.device, program, *current_settings(DeviceKind::xpu)));
  }

  Step quantize_in_one_pass(const formats::Job& job) override { return convert(job); }

  Step route(const routing::Job& job, const Settings& settings) override {
    if (job.pass == routing::Pass::sort_and_quantize) return nullptr;
    return routing_step(context_of(job.device), job,
                        store_.get(job.device, routing_program(hardware(job.device)), settings));
  }

  void* allocate(Device device, std::size_t bytes, Stream /*stream*/) override {
    return context_of(device).allocate(bytes);
  }

  void release(Device device, void* memory, Stream stream) noexcept override {
    context_of(device).release(memory, stream);
  }

  void copy(Device device, void* to, const void* from, std::size_t bytes) override {
    context_of(device).copy(to, from, bytes);
  }

  void wait(Device device, Stream stream) override { context_of(device).wait(stream); }

 private:
  [[nodiscard]] Hardware hardware(Device device) const {
    Hardware found = hardware_of(device);
    found.has_engine = found.has_engine || !built_ins_.empty();
    return found;
  }

  std::string built_ins_;
  KernelStore store_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::string built_ins) {
  return std::make_unique<XpuBackend>(std::move(built_ins));
}

}  // namespace tilemul::xpu
