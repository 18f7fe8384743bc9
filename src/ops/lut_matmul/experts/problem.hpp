// What the experts are asked to compute, and its validation.
//
// slot   One row that an expert multiplies. lut_moe has one for each of a token's choices, and
//        sorts them by expert.
// pass   Some neighbouring tokens, or rows, that are finished before the next are begun. The
//        workspace holds one pass, and the same tiles serve each.
#pragma once

#include "base/checks.hpp"
#include "tilery/lut_moe.hpp"

namespace tilery::ops::lut_matmul::experts {

inline constexpr Checks kGroupedChecks("lut_grouped_linear");
inline constexpr Checks kMoeChecks("lut_moe");

// lut_grouped_linear has no stages, and so only the first three.
enum ExpertAxis : uint8_t { kPass, kRow, kColumn, kStage };

// The rows of the first are slots, and those of the second are tokens.
enum Stage : uint8_t { kGateAndUp, kDown };

// See ops/run.hpp.
struct CheckedGrouped {
  const LutGroupedLinearArgs& args;
  LutGroupedLinearProblem problem;

  int device() const { return kOnHost; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

struct CheckedMoe {
  const LutMoeArgs& args;
  LutMoeProblem problem;

  int device() const { return kOnHost; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

CheckedGrouped resolve(const LutGroupedLinearArgs& args);
CheckedMoe resolve(const LutMoeArgs& args);

Activation activation_named(std::string_view name);

// One expert's product, as lut_linear would be asked for it.
LutMatmulProblem product_of(int64_t m, int64_t n, int64_t k, const LutForm& form);

void validate(const LutGroupedLinearProblem& problem);
void validate(const LutMoeProblem& problem);

// The most that a pass has.
int64_t rows_in_pass(const LutGroupedLinearProblem& problem);
int64_t tokens_in_pass(const LutMoeProblem& problem);

Space space_of(const LutGroupedLinearProblem& problem);
Space space_of(const LutMoeProblem& problem);

// What resolve() leaves: the plan's problem, and the output.
void check_against(const CheckedGrouped& call, const LutGroupedLinearProblem& planned);
void check_against(const CheckedMoe& call, const LutMoeProblem& planned);

// Each reads a value once and refuses a bad one, so that what was checked is what gets used.
void copy_offsets(const CheckedGrouped& call, int32_t* to);
int32_t expert_at(const CheckedMoe& call, int64_t token, int64_t choice);

}  // namespace tilery::ops::lut_matmul::experts
