// From the recorded graph to an EpilogueProgram. The walk starts at the results and asks each node for one
// half, or for an unpaired column, so an argument takes the width and the layout of its use.
#include <algorithm>
#include <map>

#include "core/text.hpp"
#include "epilogue/assembler.hpp"
#include "epilogue/expression.hpp"

namespace tilemul {
namespace {

using Input = EpilogueProgram::Input;
using Kind = ExpressionNode::Kind;

// The part of a node that is wanted.
struct Half {
  Pairing pairing{};
  int half = 0;

  auto operator<=>(const Half&) const = default;
};

[[noreturn]] void refuse_two_layouts() {
  fail(ErrorCode::invalid_argument,
       "the epilogue pairs the columns of one value both as 'halves' and as 'interleaved'; use one layout "
       "for it");
}

class Lowering {
 public:
  Lowering(const Results& results, std::vector<std::string> names) {
    assembler_.program.names = std::move(names);
    int least = 0;
    int most = 0;
    for (const EpilogueResult& result : results) {
      const auto widths = result.value.node().widths.value_or(ExpressionNode::Widths{});
      least = std::min(least, widths.least);
      most = std::max(most, widths.most);
    }
    if (most - least > 1) refuse_three_widths();
    splits_product_ = least < 0;

    // A result that is as wide as a split product takes the layout of that split, so it must wait for it.
    std::vector<EpilogueProgram::Result> lowered(results.size());
    for (const bool waits : {false, true}) {
      for (std::size_t i = 0; i < results.size(); ++i) {
        const ExpressionNode& node = results[i].value.node();
        const bool is_wide = node.widths ? node.widths->own > least : splits_product_;
        if ((is_wide && !node.joined) != waits) continue;
        const Pairing pairing = waits ? assembler_.program.product : node.joined;
        lowered[i] = {.form = results[i].form,
                      .pairing = pairing,
                      .values = {lower(node, {pairing, 0}), lower(node, {pairing, pairing ? 1 : 0})}};
      }
    }
    for (const EpilogueProgram::Result& result : lowered) assembler_.add(result);
  }

  [[nodiscard]] EpilogueProgram program() && { return std::move(assembler_.program); }

 private:
  std::size_t lower(const ExpressionNode& node, Half wanted) {
    const auto key = std::pair(&node, wanted);
    if (const auto found = lowered_.find(key); found != lowered_.end()) return found->second;
    return lowered_[key] = lower_anew(node, wanted);
  }

  std::size_t lower_anew(const ExpressionNode& node, Half wanted) {
    switch (node.kind) {
      case Kind::split:
        if (wanted.pairing) refuse_three_widths();
        return lower(node.operands[0].node(), {node.layout, node.half});
      case Kind::join:
        if (!wanted.pairing) refuse_three_widths();
        if (wanted.pairing != node.layout) refuse_two_layouts();
        return lower(node.operands[static_cast<std::size_t>(wanted.half)].node(), {});
      case Kind::take: {
        const std::size_t index = add_input(node.operands[1].node(), {.kind = Input::Kind::index});
        return read(node.operands[0].node(), wanted, {.kind = Input::Kind::table, .index = index});
      }
      case Kind::operation:
        break;
    }
    if (node.operation == Operation::input) return read(node, wanted, {});
    if (node.operation == Operation::column) return column(wanted);
    EpilogueProgram::Instruction instruction{.operation = node.operation, .constant = node.constant};
    if (node.operation == Operation::accumulator) {
      Pairing& product = assembler_.program.product;
      if (product && product != wanted.pairing) refuse_two_layouts();
      product = wanted.pairing;
      instruction.half = wanted.half;
    }
    for (std::size_t i = 0; i < node.operands.size(); ++i)
      instruction.operands.at(i) = lower(node.operands[i].node(), wanted);
    return assembler_.add(instruction);
  }

  std::size_t add_input(const ExpressionNode& node, Input input) {
    if (node.argument >= assembler_.program.names.size())
      fail(ErrorCode::invalid_argument, "the epilogue uses an argument of another epilogue");
    input.argument = node.argument;
    return assembler_.add(input);
  }

  std::size_t read(const ExpressionNode& node, Half wanted, Input input) {
    input.pairing = wanted.pairing;
    return assembler_.add(
        {.operation = Operation::input, .input = add_input(node, input), .half = wanted.half});
  }

  std::size_t column(Half wanted) {
    const auto add = [this](std::size_t x, std::size_t y) {
      return assembler_.add({.operation = Operation::add, .operands = {x, y}});
    };
    std::size_t index = assembler_.add({.operation = Operation::column});
    const bool is_interleaved = wanted.pairing == GateLayout::interleaved;
    if (is_interleaved) index = add(index, index);
    if (wanted.half == 0) return index;
    return add(index, is_interleaved ? assembler_.add({.operation = Operation::constant, .constant = 1})
                                     : assembler_.add({.operation = Operation::column_count}));
  }

  Assembler assembler_;
  bool splits_product_ = false;
  std::map<std::pair<const ExpressionNode*, Half>, std::size_t> lowered_;
};

}  // namespace

Epilogue::Epilogue(const Results& results, std::vector<std::string> names) {
  if (results.empty() || results.size() > max_results) {
    fail(ErrorCode::invalid_argument, "the epilogue has ", results.size(), " results, but must have 1 to ",
         max_results);
  }
  if (names.size() > max_arguments) {
    fail(ErrorCode::invalid_argument, "the epilogue has ", names.size(), " arguments, above the limit of ",
         max_arguments);
  }
  program_ = std::make_shared<const EpilogueProgram>(Lowering(results, std::move(names)).program());
  for (std::size_t argument = 0; argument < program_->names.size(); ++argument) {
    if (std::ranges::count(program_->inputs, argument, &Input::argument) > 0) continue;
    fail(ErrorCode::invalid_argument, "no result of the epilogue depends on ", program_->names[argument],
         "; remove that argument");
  }
}

}  // namespace tilemul
