// nvcc 12.0 drops, in silence, the designators that follow a member which is left out.
struct Three {
  int first = 0;
  int second = 0;
  int third = 0;
};

constexpr Three with_gap(int third) { return {.first = 1, .third = third}; }

static_assert(with_gap(3).third == 3);
