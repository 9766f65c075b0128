// For `make check-sm100` and `make check-sm120`: runs each kind of kernel in the simulator, and writes down
// its launch, its PTX and its machine code. The launch includes the tables that earlier kernels left for it.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

#include "conformance/cases/formats.hpp"
#include "core/text.hpp"
#include "cuda/backend.hpp"
#include "cuda/sm120/device/interface.cuh"
#include "cuda/sm90/device/interface.cuh"
#include "machine/tensor_copy.hpp"
#include "runtime/backends.hpp"
#include "simulator.hpp"

namespace tilemul::simulator {
namespace {

using namespace conformance;  // NOLINT(google-build-using-namespace): the cases are written in its words.
using Designs = std::map<std::string, Case>;
using Tables = std::array<const void*, 4>;

constexpr int table_words = 64;
const std::vector<std::int64_t> sizes{20, 0, 9};
constexpr conformance::Storage rows{.pitch = Pitch::dense};
constexpr conformance::Storage columns{.order = Order::column_major, .pitch = Pitch::dense};

Case design(std::string_view kernel, Case spec = {}) {
  if (spec.m == 1) spec.m = 128;
  if (spec.n == 1) spec.n = 48;
  if (spec.k == 1) spec.k = 128;
  spec.a.pitch = spec.b.pitch = spec.out.pitch = Pitch::dense;
  spec.tf32 = spec.dtype == DType::float32;
  spec.max_sms = kernel.find("cluster") == std::string::npos ? 1 : 2;
  spec.kernel = kernel;
  return spec;
}

// scripts/check_sm100.py has a reference for each of these names. Most blocks take three tiles, so that the
// pipeline and the accumulators wrap.
Designs sm100_designs() {
  const Format by_row = scaled(e4m3, per_row, DType::float32, rows);
  const Format by_32 = scaled(e4m3, {1, 32}, e8m0, rows);
  return {
      {"bfloat16", design("128x16x64_stages3")},
      {"wide", design("128x256x64_stages2", {.n = 256, .k = 64})},
      {"float16_transposed",
       design("128x64x64_stages2", {.n = 64, .dtype = DType::float16, .a = columns, .b = rows})},
      {"swapped", design("128x16x64_stages3_swapped", {.m = 48, .n = 128})},
      {"tf32", design("128x16x32_stages3", {.k = 64, .dtype = DType::float32, .out_dtype = DType::bfloat16})},
      {"int8", design("128x16x128_stages2", {.dtype = DType::int8})},
      {"residual", design("128x16x64_stages3", {.c = Addend{.extent = Extent::full, .storage = rows}})},
      {"pair", design("128x32x64_cluster2x1_stages2", {.m = 256, .n = 96, .k = 64})},
      {"fp8_rows", design("128x16x128_stages2", {.a_format = by_row, .b_format = by_row})},
      {"fp8_blocks",
       design("128x16x128_stages2", {.k = 256,
                                     .a_format = scaled(e4m3, {1, 128}, DType::float32, rows),
                                     .b_format = scaled(e4m3, {16, 128}, DType::float32, rows)})},
      {"mxfp8", design("128x64x128_stages2", {.n = 192, .a_format = by_32, .b_format = by_32})},
      {"mxfp4", design("128x64x256_stages2", with_formats({.n = 192, .k = 256}, packed(PackedFormat::mxfp4),
                                                          packed(PackedFormat::mxfp4)))},
      {"nvfp4", design("128x64x256_stages2", with_formats({.n = 192, .k = 256}, packed(PackedFormat::nvfp4),
                                                          packed(PackedFormat::nvfp4)))},
      {"ragged_m", grouped(design("128x16x64_stages3_swapped", {.n = 128}), Form::ragged_m, sizes)},
      {"gathered",
       gathered(grouped(design("128x16x64_stages3_swapped", {.n = 128}), Form::ragged_m, sizes), 8)},
      {"ragged_k",
       grouped(design("128x64x64_stages2", {.n = 64, .a = columns, .b = rows}), Form::ragged_k, sizes)},
  };
}

// Likewise for scripts/check_sm120.py. K has more steps than there are stages, so that each is refilled.
Designs sm120_designs() {
  const Format by_row = scaled(e4m3, per_row, DType::float32, rows);
  const Format by_32 = scaled(e4m3, {1, 32}, e8m0, rows);
  const auto small = [](std::string_view kernel, Case spec = {}) {
    if (spec.m == 1) spec.m = 32;
    if (spec.n == 1) spec.n = 64;
    if (spec.k == 1) spec.k = 192;
    return design(kernel, spec);
  };
  const auto fp8_blocks = [&](int depth) {
    return small("32x32x128_stages2", {.k = 384,
                                       .a_format = scaled(e4m3, {1, depth}, DType::float32, rows),
                                       .b_format = scaled(e4m3, {32, depth}, DType::float32, rows)});
  };
  const auto float4 = [&](PackedFormat format) {
    return small("32x32x256_stages2", with_formats({.k = 768}, packed(format), packed(format)));
  };
  return {
      {"bfloat16", small("32x32x64_stages2")},
      {"stages3", small("32x32x64_stages3", {.k = 320})},
      {"wide", small("256x128x64_stages2", {.m = 256, .n = 128})},
      {"edges", small("32x32x64_stages2", {.m = 27, .n = 40, .k = 152})},
      {"float16_transposed", small("32x32x64_stages2", {.dtype = DType::float16, .a = columns, .b = rows})},
      {"swapped_slabs", small("32x16x256_stages2_swapped_join1x2", {.m = 16, .n = 64, .k = 768})},
      {"tf32", small("32x32x32_stages2", {.k = 96, .dtype = DType::float32, .out_dtype = DType::bfloat16})},
      {"int8", small("32x32x128_stages2", {.k = 384, .dtype = DType::int8})},
      {"residual", small("32x32x64_stages2", {.c = Addend{.extent = Extent::full, .storage = rows}})},
      {"nvfp4_weights", small("64x16x128_stages2_swapped",
                              {.m = 16, .n = 64, .k = 384, .b_format = packed(PackedFormat::nvfp4)})},
      {"int4_weights", small("64x16x128_stages2_swapped",
                             {.m = 16, .n = 64, .k = 384, .b_format = packed(PackedFormat::int4)})},
      {"fp8_rows", small("32x32x128_stages2", {.k = 384, .a_format = by_row, .b_format = by_row})},
      {"fp8_blocks", fp8_blocks(32)},
      {"fp8_blocks128", fp8_blocks(128)},
      {"mxfp8", small("32x32x128_stages2", {.k = 384, .a_format = by_32, .b_format = by_32})},
      {"mxfp4", float4(PackedFormat::mxfp4)},
      {"nvfp4", float4(PackedFormat::nvfp4)},
      {"ragged_m", grouped(small("32x32x64_stages2", {.n = 32}), Form::ragged_m, sizes)},
      {"gathered", gathered(grouped(small("32x32x64_stages2", {.n = 32}), Form::ragged_m, sizes), 8)},
  };
}

// The arrays of indices that a kernel reads, whose contents decide what it does.
template <class Params>
Tables tables_in(const void* parameters) {
  const auto& params = *static_cast<const Params*>(parameters);
  const device::GroupPlan& groups = params.work.groups;
  return {groups.offsets.data, groups.header, groups.strips, params.epilogue.gathered_rows.data};
}

struct Family {
  [[nodiscard]] bool has(std::string_view entry) const { return entry.starts_with(concat("tilemul_", name)); }

  std::string name;
  std::vector<int> capabilities;  // The first is simulated, and gives the PTX.
  Designs (*designs)();
  Tables (*tables)(const void* parameters);
};

Family family_named(const std::string& name) {
  if (name == "sm100") return {name, {100, 103, 110}, sm100_designs, tables_in<device::sm90::Params>};
  if (name == "sm120") return {name, {120, 121}, sm120_designs, tables_in<device::sm120::Params>};
  fail(ErrorCode::invalid_argument, "there is no family ", name, "; choose sm100 or sm120");
}

std::string list(const auto& numbers) {
  std::string text;
  for (const auto number : numbers) text += concat(text.empty() ? "" : ", ", number);
  return concat('[', text, ']');
}

class RecordingCompiler final : public cuda::Compiler {
 public:
  explicit RecordingCompiler(Family family) : family_(std::move(family)) {}

  std::string identity(const Settings& settings) override { return inner_->identity(settings); }
  std::vector<std::string> options() override { return inner_->options(); }

  cuda::Compiled compile(const cuda::Program& program, const Settings& settings) override {
    if (family_.has(program.entry)) latest = program;
    return inner_->compile(program, settings);
  }

  cuda::Program latest;

 private:
  Family family_;
  std::shared_ptr<cuda::Compiler> inner_ = make_compiler();
};

class RecordingDriver final : public cuda::Driver {
 public:
  explicit RecordingDriver(Family family) : family_(std::move(family)) {}

  int device_count() override { return 1; }
  cuda::Hardware hardware(int device) override { return inner_->hardware(device); }
  std::uint64_t* error_word(int device) override { return inner_->error_word(device); }
  std::uint64_t take_error(int device) override { return inner_->take_error(device); }
  void copy(int device, void* to, const void* from, std::size_t bytes) override {
    inner_->copy(device, to, from, bytes);
  }

  cuda::KernelHandle load(int device, const std::string& image, const std::string& entry,
                          unsigned shared_bytes) override {
    const cuda::KernelHandle kernel = inner_->load(device, image, entry, shared_bytes);
    if (family_.has(entry)) multiply_ = kernel;
    return kernel;
  }

  void encode(int device, const cuda::TensorMapSpec& spec, void* map) override {
    inner_->encode(device, spec, map);
    std::memcpy(&map_tag_, map, sizeof map_tag_);
  }

  void* allocate(int device, std::size_t bytes, Stream stream) override {
    void* const memory = inner_->allocate(device, bytes, stream);
    ends_[address_of(memory)] = address_of(memory) + bytes;
    return memory;
  }

  void release(int device, void* memory, Stream stream) noexcept override {
    ends_.erase(address_of(memory));
    inner_->release(device, memory, stream);
  }

  void launch(int device, cuda::KernelHandle kernel, const cuda::LaunchShape& shape, const void* parameters,
              std::size_t bytes, Stream stream) override {
    if (kernel == multiply_) {
      latest =
          concat(R"("blocks": )", shape.blocks, R"(, "cluster": )", shape.cluster_blocks, R"(, "threads": )",
                 shape.threads, R"(, "shared_bytes": )", shape.shared_bytes, R"(, "fields": [)",
                 join(fields_of(static_cast<const std::byte*>(parameters), bytes)), ']');
    }
    inner_->launch(device, kernel, shape, parameters, bytes, stream);
  }

  static std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

  std::string latest;  // The members of a JSON object.

 private:
  [[nodiscard]] std::uint64_t bytes_from(std::uint64_t address) const {
    const auto after = ends_.upper_bound(address);
    return after == ends_.begin() ? 0 : std::max(std::prev(after)->second, address) - address;
  }

  static std::string describe(const cuda::TensorMapSpec& map) {
    return concat(R"("address": )", address_of(map.base), R"(, "extents": )", list(map.extents),
                  R"(, "strides": )", list(map.strides_bytes), R"(, "box": )", list(map.box),
                  R"(, "swizzle": )", map.swizzle_bytes);
  }

  // Each eight bytes are the start of a tensor map, a pointer or a number.
  [[nodiscard]] std::vector<std::string> fields_of(const std::byte* parameters, std::size_t bytes) const {
    const Tables tables = family_.tables(parameters);
    std::vector<std::string> fields;
    for (std::size_t offset = 0; offset < bytes; offset += sizeof(std::uint64_t)) {
      std::uint64_t word = 0;
      std::memcpy(&word, parameters + offset, sizeof word);
      const std::string start = concat(R"({"offset": )", offset, ", ");
      if (word == map_tag_ && offset % alignof(device::TensorMap) == 0) {
        const auto& map = *reinterpret_cast<const device::TensorMap*>(parameters + offset);
        fields.push_back(concat(start, describe(decode_map(map)), '}'));
        offset += sizeof map - sizeof word;
      } else if (bytes_from(word) == 0) {
        fields.push_back(concat(start, R"("number": )", word, '}'));
      } else {
        const auto* const table = std::ranges::find(tables, word, address_of);
        std::vector<std::string> entries;
        for (std::uint64_t i = 0;
             table != tables.end() && i < std::min<std::uint64_t>(table_words, bytes_from(word) / 4); ++i)
          entries.push_back(concat(static_cast<const std::uint32_t*>(*table)[i]));
        fields.push_back(concat(start, R"("address": )", word, R"(, "table": [)", join(entries), "]}"));
      }
    }
    return fields;
  }

  Family family_;
  std::shared_ptr<cuda::Driver> inner_ = make_driver({.compute_capability = family_.capabilities.front()});
  cuda::KernelHandle multiply_ = nullptr;
  std::uint64_t map_tag_ = 0;  // How every encoded map begins.
  std::map<std::uint64_t, std::uint64_t> ends_;
};

std::string describe(const char* role, const View& view) {
  return concat('"', role, R"(": {"address": )", RecordingDriver::address_of(view.data), R"(, "dtype": ")",
                name(view.dtype), R"(", "shape": )", list(view.shape), R"(, "strides": )", list(view.strides),
                '}');
}

std::vector<std::string> arrays_of(const Call& call, const View& out) {
  std::vector<std::string> arrays{describe("out", out)};
  const auto add = [&](const char* role, const char* scale_role, const Operand& operand) {
    if (const auto* const packed = std::get_if<Packed>(&operand)) {
      arrays.insert(arrays.end(), {describe(role, packed->codes), describe(scale_role, packed->scale)});
      return;
    }
    const auto* const scaled = std::get_if<Scaled>(&operand);
    arrays.push_back(describe(role, scaled != nullptr ? scaled->data : std::get<View>(operand)));
    if (scaled != nullptr) arrays.push_back(describe(scale_role, scaled->scale));
  };
  add("a", "a_scale", call.a);
  add("b", "b_scale", call.b);
  if (call.options.c) arrays.push_back(describe("c", *call.options.c));
  return arrays;
}

void record(const Family& family, const std::filesystem::path& folder, const std::string& design, Case spec) {
  spec.kernel = concat(family.name, '_', spec.kernel);
  const auto driver = std::make_shared<RecordingDriver>(family);
  const auto compiler = std::make_shared<RecordingCompiler>(family);
  runtime::replace_backend(DeviceKind::cuda, cuda::make_backend(driver, compiler));
  const Trial trial({.name = "simulator", .device = Device::cuda()}, spec, Fill::random);
  const Outputs out = trial.make_output();
  trial.judge(out, trial.run(trial.call(), out, Api::plan));

  const auto write = [&](std::string_view extension, std::string_view text) {
    std::ofstream(folder / concat(design, extension), std::ios::binary) << text;
  };
  write(".json",
        concat('{', driver->latest, R"(, "arrays": {)", join(arrays_of(trial.call(), out.view())), "}}\n"));
  const auto nvrtc = cuda::make_nvrtc_compiler();
  cuda::Program program = compiler->latest;
  program.target = concat("compute_", family.capabilities.front(), 'a');
  const std::string ptx = nvrtc->compile(program, {}).image;
  write(".ptx", ptx.substr(0, ptx.find('\0')));
  for (const int capability : family.capabilities) {
    const cuda::Architecture& architecture = *cuda::find_architecture(capability);
    if (spec.dtype == DType::int8 && architecture.lacks_tcgen05_int8) continue;
    program.target = architecture.target;
    const cuda::Compiled compiled = nvrtc->compile(program, {});
    write(concat('.', program.target, ".cubin"), compiled.image);
    write(concat('.', program.target, ".log"), compiled.log);
  }
}

}  // namespace
}  // namespace tilemul::simulator

// Takes a family, a folder, and the names of some designs if not all.
int main(int argc, char** argv) try {
  using namespace tilemul;  // NOLINT(google-build-using-namespace)
  const std::vector<std::string> words(argv + 1, argv + argc);
  config::set("cache_dir", std::string(), config::Scope::cuda);
  const simulator::Family family = simulator::family_named(words.at(0));
  for (const auto& [design, spec] : family.designs()) {
    if (words.size() == 2 || std::ranges::count(words, design) > 0)
      simulator::record(family, words.at(1), design, spec);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
