// A Problem as text.
#include "core/problem.hpp"

#include "core/arrays.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

std::string layout_text(const Problem& problem, const ProblemArray& array) {
  const Layout& layout = *array.layout;
  const int batch_axes = array.is_batched ? problem.batch_axes : 0;
  Axes strides(std::span(layout.batch_strides).first(static_cast<std::size_t>(batch_axes)));
  strides.push_back(layout.row_stride);
  strides.push_back(layout.column_stride);
  std::string text = concat(array.name, ' ', name(layout.dtype), " strides ", axes_text(strides));
  if (layout.alignment_bytes < max_alignment_bytes) text += concat(" aligned to ", layout.alignment_bytes);
  return text;
}

std::string encoding_text(const char* subject, const Encoding& encoding) {
  if (encoding.is_dense()) return {};
  std::string text = concat("; ", subject, " is ");
  if (encoding.storage == Storage::plain) {
    text += "scaled";
  } else {
    text += encoding.storage == Storage::sparse ? "sparse" : concat("packed ", name(encoding.format));
    if (!encoding.along_k) text += " across K";
  }
  if (encoding.scale) text += " in blocks of " + axes_text({encoding.block.rows, encoding.block.columns});
  return text;
}

std::string batch_text(const Problem& problem) {
  if (problem.grouping) {
    constexpr auto forms = std::to_array({"ragged M", "ragged N", "ragged K", "masked"});
    const Grouping& grouping = *problem.grouping;
    return concat(" groups=", problem.batch_shape[0], " (", forms[static_cast<std::size_t>(grouping.form)],
                  grouping.is_padded ? ", padded" : "",
                  grouping.skips_blocks[0] ? ", a's scales compact" : "",
                  grouping.skips_blocks[1] ? ", b's scales compact" : "", ')');
  }
  if (problem.batch_axes == 0) return {};
  return " batch=" +
         join(std::span(problem.batch_shape).first(static_cast<std::size_t>(problem.batch_axes)), "x");
}

}  // namespace

std::string structure_text(const Problem& problem) {
  return concat(batch_text(problem), encoding_text("a", problem.a_encoding),
                encoding_text("b", problem.b_encoding));
}

std::string problem_text(const Problem& problem) {
  std::string text = concat("M=", problem.m, " N=", problem.n, " K=", problem.k, structure_text(problem),
                            " on ", name(problem.device));
  for (const ProblemArray& array : ProblemArrays(problem)) text += "; " + layout_text(problem, array);
  if (problem.alpha.kind == ScalarForm::Kind::number) text += "; alpha";
  if (problem.activation != Activation::none) text += concat("; ", name(problem.activation));
  if (problem.out_scale.kind == ScalarForm::Kind::number) text += "; out_scale";
  return text;
}

}  // namespace tilemul
