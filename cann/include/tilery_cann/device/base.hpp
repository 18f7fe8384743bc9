// The helpers of Ops::Base that kernels use. They are declared only for sources that ask for them.
#pragma once

#include <cstdint>

#include "tilery_cann/divide.hpp"

namespace Ops::Base {

constexpr uint32_t GetUbBlockSize() { return 32; }
constexpr uint32_t GetVRegSize() { return 256; }

}  // namespace Ops::Base
