// At a kink the slopes are PyTorch's: 0 for abs and relu, 1 for a clamp by any other constant, and a half
// each for two values that tie. Unlike there, a branch that where() did not take adds exactly 0, whatever its
// slope.
#include "epilogue/reverse_mode.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "epilogue/assembler.hpp"

namespace tilemul {
namespace {

using Instruction = EpilogueProgram::Instruction;
using Source = Derivative::Source;

// An instruction, or a constant that is yet to become one.
struct Term {
  Term(double number) : constant(number) {}  // NOLINT(google-explicit-constructor)
  Term(ReversePass& owner, std::size_t instruction) : pass(&owner), index(instruction) {}

  [[nodiscard]] std::size_t in(ReversePass& owner) const {
    return pass != nullptr ? index : owner.add({.constant = constant});
  }

  ReversePass* pass = nullptr;
  std::size_t index = 0;
  double constant = 0;
};

Term apply(Operation operation, std::initializer_list<Term> operands) {
  ReversePass& pass = *std::ranges::find_if(operands, &Term::pass)->pass;
  Instruction instruction{.operation = operation};
  std::ranges::transform(operands, instruction.operands.begin(), [&](const Term& x) { return x.in(pass); });
  return {pass, pass.add(instruction)};
}

Term operator-(const Term& x) { return apply(Operation::negate, {x}); }
Term operator+(const Term& x, const Term& y) { return apply(Operation::add, {x, y}); }
Term operator-(const Term& x, const Term& y) { return apply(Operation::subtract, {x, y}); }
Term operator*(const Term& x, const Term& y) { return apply(Operation::multiply, {x, y}); }
Term operator/(const Term& x, const Term& y) { return apply(Operation::divide, {x, y}); }
Term less(const Term& x, const Term& y) { return apply(Operation::less, {x, y}); }
Term exponential(const Term& x) { return apply(Operation::exp, {x}); }
Term where(const Term& condition, const Term& x, const Term& y) {
  return apply(Operation::where, {condition, x, y});
}

// The slope of x * sigmoid(inner), given x times the slope of `inner`.
Term gated_slope(const Term& inner, const Term& rise) {
  const Term share = apply(Operation::sigmoid, {inner});
  return share * (1 + rise * (1 - share));
}

struct Adjoint {
  Term gradient;
  std::optional<Term> is_taken{};  // Set if it comes only through branches of where(). Elsewhere it is 0.
};

class Sweep {
 public:
  Sweep(const EpilogueProgram& program, const GradientRequest& request)
      : program_(program),
        request_(request),
        pass_{.derivative = {program}},
        adjoints_(program.instructions.size()) {
    pass_.derivative.program.results.clear();
    for (std::size_t i = 0; i < program.names.size(); ++i)
      pass_.derivative.sources.push_back({Source::Kind::argument, i});
  }

  [[nodiscard]] ReversePass run() && {
    for (std::size_t i = 0; i < program_.results.size(); ++i) {
      if (request_.has_gradient.at(i)) seed(i);
    }
    for (std::size_t i = adjoints_.size(); i-- > 0;) {
      if (adjoints_[i]) propagate(i, *adjoints_[i]);
    }
    if (request_.of_product) collect(std::nullopt, program_.product, 0);
    for (std::size_t i = 0; i < program_.inputs.size(); ++i) {
      const EpilogueProgram::Input& input = program_.inputs[i];
      if (const std::optional<int> axis = request_.of_arguments.at(input.argument))
        collect(i, input.pairing, input.kind == EpilogueProgram::Input::Kind::table ? 0 : *axis);
    }
    return std::move(pass_);
  }

 private:
  Term at(std::size_t instruction) { return {pass_, instruction}; }

  void accumulate(std::size_t instruction, const Adjoint& term) {
    std::optional<Adjoint>& total = adjoints_[instruction];
    if (!total) {
      total = term;
      return;
    }
    total->gradient = total->gradient + term.gradient;
    total->is_taken = total->is_taken && term.is_taken
                          ? std::optional(where(*total->is_taken, 1, *term.is_taken))
                          : std::nullopt;
  }

  void seed(std::size_t index) {
    const EpilogueProgram::Result& result = program_.results[index];
    const ResultForm::Kind kind = result.form.kind;
    if (kind == ResultForm::Kind::max || kind == ResultForm::Kind::quantized) return;
    const Pairing pairing = result.form.axis == -1 ? std::nullopt : result.pairing;
    for (int half = 0; half < (result.pairing ? 2 : 1); ++half) {
      const auto read = [&](Source::Kind what) {
        return at(pass_.read({what, index}, pairing, pairing ? half : 0));
      };
      Term gradient = read(Source::Kind::gradient);
      if (kind == ResultForm::Kind::logsumexp)
        gradient = gradient * exponential(at(result.values[half]) - read(Source::Kind::result));
      accumulate(result.values[half], {gradient});
    }
  }

  void propagate(std::size_t index, const Adjoint& adjoint) {
    const auto& [operation, operands, input, half, constant] = program_.instructions[index];
    const auto& [gradient, is_taken] = adjoint;
    if (operation == Operation::where) {
      const Term condition = at(operands[0]);
      accumulate(operands[1],
                 {where(condition, gradient, 0), is_taken ? where(condition, *is_taken, 0) : condition});
      accumulate(operands[2], {where(condition, 0, gradient), where(condition, 0, is_taken.value_or(1))});
      return;
    }
    for (int place = 0; place < row_of(operation).operands; ++place) {
      const std::optional<Term> term = chain_rule(index, place, gradient);
      if (!term) continue;
      const bool needs_guard = is_taken && term->index != gradient.index;
      accumulate(operands[place], {needs_guard ? where(*is_taken, *term, 0) : *term, is_taken});
    }
  }

  // The gradient `g` of an instruction, times its slope in one operand.
  std::optional<Term> chain_rule(std::size_t index, int place, const Term& g) {
    using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
    const Instruction& instruction = program_.instructions[index];
    const Term x = at(instruction.operands[place]);
    const Term other = at(instruction.operands[place == 0 ? 1 : 0]);
    const Term y = at(index);
    switch (instruction.operation) {
      case Operation::negate:
        return -g;
      case Operation::abs:
        return where(less(x, 0), -g, where(less(0, x), g, 0));
      case Operation::exp:
        return g * y;
      case Operation::log:
        return g / x;
      case Operation::tanh:
        return g * (1 - y * y);
      case Operation::erf:
        return g * (2 * inv_sqrtpi * exponential(-(x * x)));
      case Operation::sigmoid:
        return g * (y * (1 - y));
      case Operation::sqrt:
        return 0.5 * g / y;
      case Operation::rsqrt:
        return g * (-0.5 * y * y * y);
      case Operation::gelu:
        return g * (0.5 + 0.5 * apply(Operation::erf, {x * (1 / sqrt2)}) +
                    x * (inv_sqrtpi / sqrt2 * exponential(-0.5 * x * x)));
      case Operation::gelu_tanh: {
        const Term linear = 2 * sqrt2 * inv_sqrtpi * x;
        const Term cubic = 0.044715 * linear * x * x;
        return g * gated_slope(linear + cubic, linear + 3 * cubic);
      }
      case Operation::silu: {
        const Term inner = instruction.constant == 1 ? x : instruction.constant * x;
        return g * gated_slope(inner, inner);
      }
      case Operation::add:
        return g;
      case Operation::subtract:
        return place == 0 ? g : -g;
      case Operation::multiply:
      case Operation::fma:
        return place == 2 ? g : g * other;
      case Operation::divide:
        return place == 0 ? g / other : -(g / x) * y;
      case Operation::maximum:
      case Operation::minimum:
        return through_extreme(instruction.operation == Operation::maximum, x, other, y, g);
      case Operation::accumulator:
      case Operation::input:
      case Operation::constant:
      case Operation::row:
      case Operation::column:
      case Operation::column_count:
      case Operation::less:
      case Operation::less_equal:
      case Operation::equal:
      case Operation::not_equal:
      case Operation::where:
        break;
    }
    return std::nullopt;
  }

  [[nodiscard]] Term through_extreme(bool is_maximum, const Term& x, const Term& other, const Term& y,
                                     const Term& g) const {
    const Instruction& bound = program_.instructions[other.index];
    const bool is_clamp = bound.operation == Operation::constant;
    // relu's own result tells its slope, so its input need not be kept.
    if (is_clamp && is_maximum && bound.constant == 0)
      return where(apply(Operation::less_equal, {y, 0}), 0, g);
    const Term loses = is_maximum ? less(x, other) : less(other, x);
    return where(loses, 0, is_clamp ? g : where(apply(Operation::equal, {x, other}), 0.5 * g, g));
  }

  // Makes a result of the gradient of an input, or of the product.
  void collect(std::optional<std::size_t> input, Pairing pairing, int axis) {
    std::array<std::optional<std::size_t>, 2> halves;
    for (std::size_t i = 0; i < adjoints_.size(); ++i) {
      const Instruction& leaf = program_.instructions[i];
      const bool is_it = input ? leaf.operation == Operation::input && leaf.input == input
                               : leaf.operation == Operation::accumulator;
      if (is_it && adjoints_[i]) halves.at(leaf.half) = adjoints_[i]->gradient.index;
    }
    if (!halves[0] && !halves[1]) return;
    const std::size_t zero = Term(0).in(pass_);
    std::array values{halves[0].value_or(zero), halves[pairing ? 1 : 0].value_or(zero)};
    if (!input) take_out_factor(values);
    const ResultForm form{.kind = axis == 0 ? ResultForm::Kind::matrix : ResultForm::Kind::sum, .axis = axis};
    Derivative& derivative = pass_.derivative;
    derivative.terms.push_back({input, find_or_add(derivative.program.results, {form, pairing, values})});
  }

  void take_out_factor(std::array<std::size_t, 2>& values) {
    const EpilogueProgram& program = pass_.derivative.program;
    const auto factor_of = [&](std::size_t value) -> std::optional<std::size_t> {
      const Instruction& product = program.instructions[value];
      const Instruction& factor = program.instructions[product.operands[1]];
      if (product.operation != Operation::multiply || factor.operation != Operation::input)
        return std::nullopt;
      const EpilogueProgram::Input& input = program.inputs[factor.input];
      const bool is_scalar = input.kind == EpilogueProgram::Input::Kind::values &&
                             input.argument < program_.names.size() && request_.is_scalar.at(input.argument);
      return is_scalar ? std::optional(input.argument) : std::nullopt;
    };
    if (!factor_of(values[0]) || factor_of(values[0]) != factor_of(values[1])) return;
    pass_.derivative.factor = factor_of(values[0]);
    for (std::size_t& value : values) value = program.instructions[value].operands[0];
  }

  const EpilogueProgram& program_;
  const GradientRequest& request_;
  ReversePass pass_;
  std::vector<std::optional<Adjoint>> adjoints_;  // For each forward instruction.
};

}  // namespace

std::size_t ReversePass::add(const Instruction& instruction) {
  return find_or_add(derivative.program.instructions, instruction);
}

std::size_t ReversePass::read(Source source, Pairing pairing, int half) {
  const std::size_t argument = find_or_add(derivative.sources, source);
  const std::size_t input =
      find_or_add(derivative.program.inputs, {.argument = argument, .pairing = pairing});
  return add({.operation = Operation::input, .input = input, .half = half});
}

ReversePass reverse_pass(const EpilogueProgram& program, const GradientRequest& request) {
  return Sweep(program, request).run();
}

}  // namespace tilemul
