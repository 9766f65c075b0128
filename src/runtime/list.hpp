// What the rest of the runtime needs of matmul_many().
#pragma once

namespace tilemul::runtime {

void forget_list_plans();

}  // namespace tilemul::runtime
