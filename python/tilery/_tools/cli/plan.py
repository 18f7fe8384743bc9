"""tilery plan: how a problem is cut for a target, by us and by the vendor rule."""

import argparse
from typing import Any

import tilery
from tilery._tools.cli import options, views
from tilery._tools.operators import COMMANDS, OPERATORS, VENDORS
from tilery._tools.show.console import print_json, show
from tilery._tools.show.review import Review
from tilery._tools.show.text import describe


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser("plan", help="plan a problem for a target, and check the plan")
    operators = parser.add_subparsers(title="operators", dest="op", metavar="OP", required=True)
    for name, command in COMMANDS.items():
        summary = (command.plan.__doc__ or "").partition("Args:")[0]
        own = operators.add_parser(name, help=summary, description=summary)
        options.add_flags(own, command.plan)
        own.add_argument("--target", default="host", help=f"{options.TARGET_HELP} (default: host)")
        own.add_argument("--compare", action="store_true", help="set the vendor rule beside ours")
        options.add_no_repair(own)
        views.add_flags(own)
        options.add_threads(own)
    parser.set_defaults(command=_plan)


def _make_plan(args: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plan, and the inputs that its problem does not hold."""
    command = COMMANDS[args.op]
    planner = command.plan
    arguments = options.given_flags(args, planner) | {"target": args.target}
    if missing := options.missing_from(arguments, planner):
        flags = ", ".join(options.flag_of(parameter.name) for parameter in missing)
        raise tilery.Error(f"plan {args.op}: give {flags}")
    made = planner(**arguments)
    plan, inputs = made if isinstance(made, tuple) else (made, {})
    if args.compare and command.compared_stage:
        plan, inputs = command.compared_stage(plan.to_dict()["problem"], args.target), {}
    return plan.to_dict(), inputs


def _vendor_review(ours: dict[str, Any], inputs: dict[str, Any], *, repair: bool) -> Review:
    op = next(name for name, operator in OPERATORS.items() if ours["op"] in operator.commands)
    if op not in VENDORS:
        raise tilery.Error(f"{op}: the vendor has no such operator")
    problem = VENDORS[op].form(ours["problem"]) | inputs
    target = ours["target"]
    record = tilery.ascend.tiling(op, problem, target, repair=repair)
    review = Review.of_record("vendor rule", op, problem, target, record)
    try:
        repaired = record != tilery.ascend.tiling(op, problem, target, repair=False)
    except tilery.Error:
        repaired = True
    if repaired:
        review.advice.insert(0, "this is a repaired record; --no-repair shows the rule's own")
    return review


def _plan(args: argparse.Namespace) -> int:
    if args.threads:
        tilery.set_num_threads(args.threads)
    args.compare |= not args.repair
    plan, inputs = _make_plan(args)
    reviews = [Review.of_plan("tilery", plan)]
    refusal = None
    if args.compare:
        if plan["target"]["kind"] != "ascend":
            raise tilery.Error("plan: the vendor rule needs an Ascend chip; give --target")
        try:
            reviews.append(_vendor_review(plan, inputs, repair=args.repair))
        except tilery.Error as error:
            refusal = str(error)
    for review in reviews if args.replay else ():
        review.run_replay(**inputs)
    views.write_files(args, reviews)

    if args.json:
        ours, *vendor = [review.plan | review.to_dict() for review in reviews]
        if vendor:
            ours["vendor"] = vendor[0] | {"record": vars(reviews[1].record)}
        print_json(ours | ({"vendor": {"refusal": refusal}} if refusal else {}))
    else:
        notes = ["", f"The vendor rule cannot tile this: {refusal}"] if refusal else []
        show(*describe(reviews, with_tiles=len(reviews) == 1), *notes)
    return 0 if all(review.ok for review in reviews) else 1
