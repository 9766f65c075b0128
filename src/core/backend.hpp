// What the runtime asks of a back end. Back ends see only validated problems, and never each other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings.hpp"
#include "core/steps.hpp"
#include "tilemul/matmul.hpp"

namespace tilemul {

// Everything that may influence a plan. The result is never empty (the runtime handles that), but k may be 0.
struct Request {
  Problem problem;
  Reduction reduction = Reduction::deterministic;
  bool tf32 = false;
  bool fast_accum = false;
  Settings settings{};
};

enum class Search {
  quick,       // May list only the likely winners, and no refusals unless there is no candidate.
  exhaustive,  // Every candidate. The first is the same as under `quick`.
};

struct Ranking {
  std::vector<Candidate> candidates;  // Best first.
  std::vector<Refusal> refusals;
};

namespace formats {
struct Job;
}
namespace routing {
struct Job;
}

class Backend {
 public:
  virtual ~Backend() = default;

  // The devices that it has kernels for. Empty, not an error, when the driver is missing.
  [[nodiscard]] virtual std::vector<Device> devices() = 0;
  [[nodiscard]] virtual std::string model_name(Device device) = 0;

  // Whether its kernels make this quantised result of the request's epilogue program. By default they make
  // none. The runtime rewrites each other one to store float32, and then runs the steps of quantize(). So the
  // answer may not depend on the kernel, nor change when another result is rewritten.
  [[nodiscard]] virtual bool quantizes_in_kernel(const Request& /*request*/, std::size_t /*result*/) {
    return false;
  }

  // Whether a multiply loads rows more slowly through an index than where they lie.
  [[nodiscard]] virtual bool gathers_slowly(Device /*device*/) { return false; }

  // Whether FP8 by int4 runs in 8 bits, and is not widened first.
  [[nodiscard]] virtual bool multiplies_fp8_by_int4(Device /*device*/) { return false; }

  // Compiles nothing. The runtime applies the `allow` and `deny` settings to the result.
  [[nodiscard]] virtual Ranking rank(const Request& request, Search search) = 0;

  // What explain() shows for a forced kernel. Compiles nothing, and fails where build() would refuse the
  // name. The default looks in the exhaustive ranking: a back end that builds other names too overrides it.
  [[nodiscard]] virtual Candidate find(const Request& request, std::string_view kernel);

  // Why a tuning table may not choose this kernel, though `kernel=` may force it. Empty by default.
  [[nodiscard]] virtual std::string objection_to_choosing(const Request& /*request*/,
                                                          std::string_view /*kernel*/) {
    return {};
  }

  // `kernel` comes from rank() or from the user. A name that is malformed, or that cannot serve the request,
  // is an error that says why.
  [[nodiscard]] virtual Steps build(const Request& request, std::string_view kernel) = 0;

  // The same, but it may return while `kernel` still compiles. The result then runs another that gives the
  // same bits, except under graph capture, where it waits.
  [[nodiscard]] virtual Steps start_building(const Request& request, std::string_view kernel) {
    return build(request, kernel);
  }

  // Runs the requests together, with kernels of its own choice that pass the `allow` and `deny` settings.
  // They share a device, none is grouped or has a program, and no `out` overlaps another's arrays. The
  // default returns nothing, and the runtime then runs them one after another. It may return as early as
  // start_building(). Request i finds its arguments in Slots::of_entry(i).
  [[nodiscard]] virtual std::optional<Steps> build_list(std::span<const Request> requests);

  // The step for a conversion's job, which has at least one item. Null if the device converts nothing.
  [[nodiscard]] virtual Step convert(const formats::Job& /*job*/) { return nullptr; }

  // For a job of encode_blocks: one step that does the work of measure_blocks, choose_block_scales and
  // encode_blocks without `maxima`, and writes only the scales of blocks that have elements. Null if the
  // device has none for the job.
  [[nodiscard]] virtual Step quantize_in_one_pass(const formats::Job& /*job*/) { return nullptr; }

  // Where multiplies_fp8_by_int4(): the step that rounds 4-bit weights, with no order, to float8_e4m3fn with
  // a float32 scale for each row. The result's rows are aligned and padded to 16 bytes. The slots are the
  // codes, scale, zeros and row_scale, and then the result's data and scale.
  [[nodiscard]] virtual Step requantize(const Packed& /*weights*/, const Scaled& /*result*/,
                                        const Settings& /*settings*/) {
    return nullptr;
  }

  // The step for one of the passes around the multiplies of a mixture of experts. Null if the device has
  // none.
  [[nodiscard]] virtual Step route(const routing::Job& /*job*/, const Settings& /*settings*/) {
    return nullptr;
  }

  // Memory in stream order, aligned to at least 64 bytes. Both calls can be captured in a graph.
  [[nodiscard]] virtual void* allocate(Device device, std::size_t bytes, Stream stream) = 0;
  virtual void release(Device device, void* memory, Stream stream) noexcept = 0;

  // For tests and tuning. Either side may be host memory. Waits for the default stream, before and after.
  virtual void copy(Device device, void* to, const void* from, std::size_t bytes) = 0;

  // Where kernels report a bad index, as formats/host_device/index_error.hpp has it. The second reads that
  // word and clears it, and never waits. By default there is none, and nothing to read.
  [[nodiscard]] virtual std::uint64_t* error_word(Device device);
  [[nodiscard]] virtual std::uint64_t take_error(Device device);

  // The defaults of the next three suit a device whose work is finished when run() returns.
  virtual void wait(Device device, Stream stream);
  [[nodiscard]] virtual bool is_capturing(Device device, Stream stream);

  // The seconds that the device spends on what `work` queues on the stream that it is given, once for each
  // of `rounds`. The time to queue it does not count, and `work` may be called only once.
  [[nodiscard]] virtual std::vector<double> time(Device device, int rounds,
                                                 const std::function<void(Stream)>& work);

  // For the tuner: names of the same kernel with its tiles visited in other orders. None by default.
  [[nodiscard]] virtual std::vector<std::string> tile_orders(const Request& request, std::string_view kernel);
};

}  // namespace tilemul
