#pragma once

#include "bindings/c/call.hpp"
#include "tilery/lut_matmul.hpp"

struct TileryLutWeights {
  tilery::LutWeights value;
};
