// Writes every program that an Intel GPU with a matrix engine can be given, with the keywords and with one
// epilogue program, into a folder, as <name>.cl and <name>.options, for scripts/check_xe.py.
#include <cstdio>
#include <fstream>
#include <vector>

#include "core/text.hpp"
#include "xpu/program.hpp"

namespace tilemul::xpu {
namespace {

std::string_view name_of(DType type) {
  return type == DType::uint4 ? "int4" : name(static_cast<DType>(type));
}

std::vector<EngineInputs> engine_inputs() {
  std::vector<EngineInputs> all;
  const auto add = [&](DType a, std::initializer_list<DType> choices) {
    for (const DType b : choices) {
      all.push_back({a, b, false});
      if (b != DType::uint4) all.push_back({a, b, true});
    }
  };
  for (const DType a : {DType::bfloat16, DType::float16})
    add(a, {a, DType::float8_e4m3fn, DType::float8_e5m2, DType::int8, DType::uint4});
  for (const DType a : {DType::float8_e4m3fn, DType::float8_e5m2})
    add(a, {DType::float8_e4m3fn, DType::float8_e5m2});
  add(DType::int8, {DType::int8});
  return all;
}

void write_programs(const std::string& folder) {
  const Hardware hardware{.is_intel_gpu = true, .has_engine = true};
  const auto save = [&](const std::string& name, const Program& program) {
    std::ofstream(concat(folder, '/', name, ".cl")) << program.source;
    std::ofstream(concat(folder, '/', name, ".options")) << program.options;
  };
  const auto write = [&](const std::string& name, const Tiling& tiling, Sums sums,
                         std::optional<EngineInputs> inputs, const EpilogueProgram* epilogue = nullptr) {
    save(concat(tiling.name, '_', name), program_for(hardware, tiling, sums, epilogue, inputs));
  };
  const Epilogue epilogue([](const Expression& acc, const Expression& table, const Expression& index) {
    const auto [gate, up] = ops::split(acc, GateLayout::halves);
    const Expression value = ops::silu(gate) * up + ops::take(table, index);
    return Results{acc, value, ops::logsumexp(value, -1), ops::sum(acc, -2)};
  });
  write("program", plain_tiling, Sums::float32, {}, epilogue.program().get());
  write("float32", plain_tiling, Sums::float32, {});
  write("float64", plain_tiling, Sums::float64, {});
  write("int64", plain_tiling, Sums::int64, {});
  save("quantize", quantizing_program(hardware));
  save("routing", routing_program(hardware));
  for (const Tiling& tiling : tilings) {
    if (!tiling.uses_engine) continue;
    write("program", tiling, Sums::float32, engine_inputs().front(), epilogue.program().get());
    for (const EngineInputs& inputs : engine_inputs()) {
      const std::string name =
          concat(name_of(inputs.a), '_', name_of(inputs.b), inputs.b_columns_adjoin ? "_nn" : "_nt");
      write(name, tiling, Sums::float32, inputs);
      if (inputs.a == DType::int8) write(name + "_exact", tiling, Sums::int64, inputs);
    }
  }
}

}  // namespace
}  // namespace tilemul::xpu

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: tilemul_xpu_programs FOLDER\n", stderr);
    return 2;
  }
  tilemul::xpu::write_programs(argv[1]);
}
