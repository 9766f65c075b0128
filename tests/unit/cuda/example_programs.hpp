// The epilogue programs that models use, on a linear layer of a GPU that need not be there.
#pragma once

#include <functional>

#include "requests.hpp"
#include "tilemul/epilogue.hpp"

namespace tilemul::test {

// Arrays with no memory behind them, each far from the others.
struct Layer {
  MutableView array(const Axes& shape, DType dtype = DType::bfloat16) {
    return {reinterpret_cast<void*>(++arrays << 40), dtype, shape, Device::cuda()};  // NOLINT(*-int-to-ptr)
  }

  // The results take their shapes from the program, and have these types.
  template <class... Arguments>
  Request run(const Epilogue& epilogue, const std::vector<DType>& types, const Arguments&... arguments) {
    const std::vector<Axes> shapes = result_shapes({m, k}, {k, n}, epilogue);
    Options options{.epilogue = epilogue(arguments...)};
    for (std::size_t i = 1; i < shapes.size(); ++i) options.results.push_back(array(shapes[i], types.at(i)));
    const View x = array({m, k});
    const View w = array({n, k});
    return {.problem = describe(x, w.transposed(), array(shapes[0], types.at(0)), options).problem};
  }

  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  std::uintptr_t arrays = 0;
};

struct ExampleProgram {
  std::string name;
  std::function<Request(Layer)> on;
};

inline void PrintTo(const ExampleProgram& example, std::ostream* stream) { *stream << example.name; }

inline Request residual_and_norm(Layer layer) {
  using X = const Expression&;
  const Epilogue epilogue([](X acc, X residual, X gain) {
    const Expression h = acc + residual;
    return Results{h, h * gain, ops::sum(h * h, -1)};
  });
  return layer.run(epilogue, {DType::bfloat16, DType::bfloat16, DType::float32},
                   layer.array({layer.m, layer.n}), layer.array({layer.n}));
}

inline Request quantized(Layer layer, Block block) {
  const Epilogue epilogue(
      [block](const Expression& acc) { return ops::quantize(acc, DType::float8_e4m3fn, block); });
  return layer.run(epilogue, {DType::float8_e4m3fn, DType::float32});
}

inline std::vector<ExampleProgram> example_programs() {
  using enum DType;
  using X = const Expression&;
  std::vector<ExampleProgram> examples{
      {"residual_and_norm", residual_and_norm},
      {"row_scale",
       [](Layer layer) {
         return layer.run(Epilogue([](X acc, X scale) { return acc * scale; }), {bfloat16},
                          layer.array({layer.m, 1}, float32));
       }},
      {"rope",
       [](Layer layer) {
         const Epilogue epilogue([](X acc, X cosines, X sines, X positions) {
           const auto [x, y] = ops::split(acc, GateLayout::interleaved);
           const Expression cosine = ops::take(cosines, positions);
           const Expression sine = ops::take(sines, positions);
           return ops::join(x * cosine - y * sine, x * sine + y * cosine, GateLayout::interleaved);
         });
         return layer.run(epilogue, {bfloat16}, layer.array({4096, 64}, float32),
                          layer.array({4096, 64}, float32), layer.array({layer.m}, int64));
       }},
      {"soft_cap",
       [](Layer layer) {
         const Epilogue epilogue([](X acc, X cap) {
           const Expression logits = cap * ops::tanh(acc / cap);
           return Results{logits, ops::logsumexp(logits, -1)};
         });
         return layer.run(epilogue, {bfloat16, float32}, 30.0);
       }},
      {"label_logit",
       [](Layer layer) {
         const Epilogue epilogue([](X acc, X labels) {
           const Expression logits = 30 * ops::tanh(acc / 30);
           return Results{ops::logsumexp(logits, -1),
                          ops::sum(ops::where(ops::column() == labels, logits, 0), -1)};
         });
         return layer.run(epilogue, {float32, float32}, layer.array({layer.m, 1}, int64));
       }},
      {"column_sums",
       [](Layer layer) {
         return layer.run(Epilogue([](X acc) {
                            return Results{acc, ops::sum(acc, -2)};
                          }),
                          {bfloat16, float32});
       }},
      {"swiglu_to_float8",
       [](Layer layer) {
         const Epilogue epilogue([](X acc) {
           const auto [gate, up] = ops::split(acc, GateLayout::halves);
           return ops::quantize(ops::silu(gate) * up, float8_e4m3fn, {1, 128});
         });
         return layer.run(epilogue, {float8_e4m3fn, float32});
       }},
      {"float8_by_columns",
       [](Layer layer) {
         return quantized(layer, {128, 1});
       }},
  };
  for (const GateLayout layout : {GateLayout::halves, GateLayout::interleaved}) {
    const Epilogue forward([layout](X acc) {
      const auto [gate, up] = ops::split(acc, layout);
      return Results{ops::silu(gate) * up, acc};
    });
    const Epilogue backward([layout](X acc, X input) {
      const auto [gate, up] = ops::split(input, layout);
      const Expression s = ops::sigmoid(gate);
      return Results{ops::join(acc * up * s * (1 + gate * (1 - s)), acc * gate * s, layout), gate * s * up};
    });
    const std::string suffix(name(layout));
    examples.push_back({"swiglu_" + suffix, [forward](Layer layer) {
                          return layer.run(forward, {bfloat16, bfloat16});
                        }});
    examples.push_back(
        {"swiglu_backward_" + suffix, [backward](Layer layer) {
           return layer.run(backward, {bfloat16, bfloat16}, layer.array({layer.m, 2 * layer.n}));
         }});
  }
  return examples;
}

}  // namespace tilemul::test
