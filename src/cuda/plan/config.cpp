// Kernel names, written and read.
#include "cuda/plan/config.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/text.hpp"

namespace tilemul::cuda {
namespace {

constexpr std::array<std::string_view, 3> prefixes{"sm90_cooperative", "sm90_pingpong", "sm80"};

class NameReader {
 public:
  explicit NameReader(std::string_view text) : text_(text), rest_(text) {}

  bool accept(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  int number_after(std::string_view word) {
    if (!accept(word)) refuse();
    return number();
  }

  // The bound keeps every product of these numbers far from overflow.
  int number() {
    constexpr int largest = 1 << 15;
    int value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 1 || value > largest) refuse();
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    return value;
  }

  void expect_end() const {
    if (!rest_.empty()) refuse();
  }

  [[noreturn]] void refuse() const {
    constexpr std::size_t shown = 100;
    fail(ErrorCode::invalid_argument, "kernel=\"", text_.substr(0, shown),
         "\" does not name a CUDA kernel: it goes wrong at \"", rest_.substr(0, shown),
         "\". Names look like sm90_cooperative_128x256x64_cluster2x1; explain() lists them");
  }

 private:
  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

std::string name(const KernelConfig& config) {
  std::string text = concat(prefixes.at(static_cast<std::size_t>(config.schedule)), '_', config.rows, 'x',
                            config.columns, 'x', config.depth);
  if (config.multicast_blocks() > 1)
    text += concat("_cluster", config.cluster_rows, 'x', config.cluster_columns);
  if (config.stages > 0) text += concat("_stages", config.stages);
  if (config.band > 0) text += concat("_band", config.band);
  if (config.blocks_per_sm > 1) text += concat("_blocks", config.blocks_per_sm);
  if (config.swapped) text += "_swapped";
  if (config.join_parts() > 1) text += concat("_join", config.join_blocks, 'x', config.join_consumers);
  if (config.splits > 1) text += concat("_split", config.splits);
  if (config.stream_k) text += "_streamk";
  return text;
}

KernelConfig parse_kernel_name(std::string_view text) {
  NameReader reader(text);
  KernelConfig config;
  const auto* const prefix =
      std::ranges::find_if(prefixes, [&reader](std::string_view word) { return reader.accept(word); });
  if (prefix == prefixes.end()) reader.refuse();
  config.schedule = static_cast<Schedule>(prefix - prefixes.begin());
  config.rows = reader.number_after("_");
  config.columns = reader.number_after("x");
  config.depth = reader.number_after("x");
  if (reader.accept("_cluster")) {
    config.cluster_rows = reader.number();
    config.cluster_columns = reader.number_after("x");
  }
  if (reader.accept("_stages")) config.stages = reader.number();
  if (reader.accept("_band")) config.band = reader.number();
  if (config.schedule == Schedule::portable && reader.accept("_blocks"))
    config.blocks_per_sm = reader.number();
  config.swapped = reader.accept("_swapped");
  if (reader.accept("_join")) {
    config.join_blocks = reader.number();
    config.join_consumers = reader.number_after("x");
  }
  if (reader.accept("_split")) {
    config.splits = reader.number();
  } else {
    config.stream_k = reader.accept("_streamk");
  }
  reader.expect_end();
  return config;
}

}  // namespace tilemul::cuda
