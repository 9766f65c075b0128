// Each candidate, forced. The names come from explain() at a real model's sizes, and are run on ragged shapes
// with so few SMs that each block takes several tiles, each of more steps than the ring has stages.
#include <memory>

#include "conformance/cases/tests.hpp"
#include "conformance/harness/planning.hpp"

namespace tilemul::conformance {
namespace {

using enum DType;

struct Size {
  std::int64_t m, n, k;
};

struct Regime {
  Size model;
  Size gpu;
  Size cpu;
};

constexpr Regime decode{{16, 4096, 4096}, {13, 1302, 4203}, {5, 150, 1103}};
constexpr Regime middle{{128, 4096, 4096}, {117, 1302, 1611}, {43, 86, 1103}};
constexpr Regime large{{4096, 4096, 4096}, {559, 650, 1103}, {157, 150, 203}};

Case resized(Case spec, Size size) {
  spec.m = size.m;
  spec.n = size.n;
  spec.k = size.k;
  return spec;
}

// Two trials serve all the kernels. Their SM limits differ, so that the work is dealt out in two ways.
void force_each(Session& session, const Case& variant, const Regime& regime,
                const std::vector<std::string>& kernels) {
  Case spec = resized(variant, session.on_cpu() ? regime.cpu : regime.gpu);
  const auto make_trial = [&](Fill fill, int max_sms) {
    spec.max_sms = max_sms;
    auto trial = std::make_shared<const Trial>(session.target(), spec, fill);
    trial->consult_oracle();
    return trial;
  };
  const auto exact = make_trial(Fill::integers, 4);
  const auto random = make_trial(Fill::random, session.on_cpu() ? 1 : 9);
  for (const std::string& kernel : kernels) {
    session.spawn([&session, exact, random, kernel] {
      if (session.force(*exact, kernel)) session.force(*random, kernel);
    });
  }
}

void every_candidate(Session& session) {
  for (const Regime& regime : {decode, middle, large}) {
    session.spawn([&session, regime] {
      force_each(session, {}, regime, candidates_for(session.target(), resized({}, regime.model)));
    });
  }
}

std::vector<Case> variants(const Session& session) {
  std::vector<Case> cases{
      {.b = row_major},
      {.a = column_major},
      {.dtype = float16, .a = column_major, .b = row_major},
      {.out_dtype = float32},
      {.out = column_major},
      {.out = {.pitch = Pitch::odd}},
      {.bias = Addend{}, .activation = Activation::gelu},
      {.bias = Addend{}, .c = full, .alpha = {0.5}, .beta = -2, .out_scale = {1.5}},
      {.activation = Activation::swiglu},
      {.bias = Addend{}, .activation = Activation::swiglu_clamped, .gate_layout = GateLayout::interleaved},
      {.dtype = int8},
      retyped(session, {}, float32),
  };
  if (session.on_cpu()) cases.push_back({.dtype = float64});
  return cases;
}

// Each variant is a compile of its own on a GPU, which forces the planner's choice and a sample of the rest.
void candidates_of_variants(Session& session) {
  constexpr std::size_t gpu_sample = 4;
  std::size_t turn = 0;
  for (const Case& variant : variants(session)) {
    for (const Regime& regime : {decode, middle, large}) {
      session.spawn([&session, variant, regime, own_turn = ++turn] {
        std::vector<std::string> kernels = candidates_for(session.target(), resized(variant, regime.model));
        if (!session.on_cpu()) {
          const std::string choice = kernels.front();
          kernels = sample(kernels, gpu_sample, own_turn);
          kernels.push_back(choice);
        }
        force_each(session, variant, regime, kernels);
      });
    }
  }
}

}  // namespace

std::vector<Test> kernel_tests() {
  return {{"every_candidate", every_candidate}, {"candidates_of_variants", candidates_of_variants}};
}

}  // namespace tilemul::conformance
