// See ../op_host/calls.cpp.
#pragma once

#include <cstdint>

#include "ascendc/host_api/tiling/template_argument.h"

ASCENDC_TPL_ARGS_DECL(Calls, ASCENDC_TPL_DATATYPE_DECL(T, C_DT_FLOAT, C_DT_FLOAT16),
                      ASCENDC_TPL_BOOL_DECL(kHasFactor, 0, 1),
                      ASCENDC_TPL_UINT_DECL(kElements, 2, ASCENDC_TPL_UI_LIST, 64, 256));

struct CallsTilingData {
  struct Factor {
    int32_t values[2];
  };

  char call[24];
  Factor factor;
};
