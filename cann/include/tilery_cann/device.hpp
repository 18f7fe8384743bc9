// A stand-in for Ascend C's vector interface. Every device include path of the vendor's leads here.
#pragma once

#include <cfloat>
#include <climits>
#include <cstdio>
#include <limits>

#include "tilery_cann/device/copies.hpp"
#include "tilery_cann/device/elementwise.hpp"
#include "tilery_cann/device/formulas.hpp"
#include "tilery_cann/device/language.hpp"
#include "tilery_cann/device/launch.hpp"
#include "tilery_cann/device/library.hpp"
#include "tilery_cann/device/lists.hpp"
#include "tilery_cann/device/ordering.hpp"
#include "tilery_cann/device/pipe.hpp"
#include "tilery_cann/device/rearrange.hpp"
#include "tilery_cann/device/reduce.hpp"
#include "tilery_cann/device/scalar.hpp"
#include "tilery_cann/device/sort.hpp"
#include "tilery_cann/device/strided_copies.hpp"
#include "tilery_cann/records.hpp"

#include "tilery_cann/device/dtype_macros.hpp"
