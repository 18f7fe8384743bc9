// A stand-in for CANN's host interface. Every host include path of the vendor's leads here.
#pragma once

// Authors' sources rely on the vendor's headers to bring these in.
#include <algorithm>
#include <array>
#include <bitset>
#include <cassert>
#include <cfloat>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <iomanip>
#include <iostream>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <queue>
#include <set>
#include <sstream>
#include <stack>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tilery_cann/host/base.hpp"
#include "tilery_cann/host/contexts.hpp"
#include "tilery_cann/host/inference.hpp"
#include "tilery_cann/host/keys.hpp"
#include "tilery_cann/host/log.hpp"
#include "tilery_cann/host/op_def.hpp"
#include "tilery_cann/host/registry.hpp"
#include "tilery_cann/host/tiling_def.hpp"

using std::string;
