// What the author's static objects have registered, as JSON.
#pragma once

#include "json.hpp"

namespace tilery::cann {

Json registered_tiling_classes();
Json saved_tiling_class();  // The class that was last saved to a buffer, or null.
Json declared_keys();

}  // namespace tilery::cann
