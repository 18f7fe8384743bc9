// The whole C++ interface.
#pragma once

#include "tilery/ascend.hpp"
#include "tilery/ascend_operands.hpp"
#include "tilery/attention.hpp"
#include "tilery/dispatch_layout.hpp"
#include "tilery/feeds_repeat.hpp"
#include "tilery/gpu.hpp"
#include "tilery/lut_matmul.hpp"
#include "tilery/lut_moe.hpp"
#include "tilery/sparse_conv3d.hpp"
