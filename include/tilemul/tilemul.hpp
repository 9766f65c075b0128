// The whole public interface.
#pragma once

#include "tilemul/allocator.hpp"
#include "tilemul/config.hpp"
#include "tilemul/convert.hpp"
#include "tilemul/device.hpp"
#include "tilemul/dtype.hpp"
#include "tilemul/epilogue.hpp"
#include "tilemul/error.hpp"
#include "tilemul/groups.hpp"
#include "tilemul/matmul.hpp"
#include "tilemul/operand.hpp"
#include "tilemul/options.hpp"
#include "tilemul/plan.hpp"
#include "tilemul/problem.hpp"
#include "tilemul/tuning.hpp"
#include "tilemul/version.hpp"
#include "tilemul/view.hpp"
