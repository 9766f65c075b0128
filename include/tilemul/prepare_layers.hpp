// Compiling, ahead of need, all the kernels that a layer chooses among.
#pragma once

#include <cstdint>
#include <functional>

namespace tilemul {

// As prepare(), for route(), moe(), mlp() and the other layers. `call(tokens)` makes their calls on that many
// tokens, and nothing else: it is called on many threads, with counts from 1 to `most_tokens`. Meanwhile the
// layers only plan, compile and load. They touch no element, so the arrays need not hold anything yet.
void prepare_layers(std::int64_t most_tokens, const std::function<void(std::int64_t tokens)>& call);

}  // namespace tilemul
