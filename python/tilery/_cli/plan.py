"""tilery plan: how a problem is cut for a target."""

import argparse

import tilery
from tilery._cli import options
from tilery._cli.operators import OPERATORS
from tilery._cli.output import print_json, show
from tilery._show.text import describe_findings, describe_plan


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser("plan", help="plan a problem for a target, and check the plan")
    operators = parser.add_subparsers(title="operators", dest="op", metavar="OP", required=True)
    for name, operator in OPERATORS.items():
        own = operators.add_parser(
            name, help=operator.plan.__doc__, description=operator.plan.__doc__
        )
        options.add_flags(own, operator.plan)
        own.add_argument(
            "--target", default="host", help="a name from `tilery targets` (default: host)"
        )
        options.add_threads(own)
    parser.set_defaults(command=_plan)


def _plan(args: argparse.Namespace) -> int:
    planner = OPERATORS[args.op].plan
    arguments = options.given_flags(args, planner) | {"target": args.target}
    if missing := options.missing_from(arguments, planner):
        flags = ", ".join(options.flag_of(parameter.name) for parameter in missing)
        raise tilery.Error(f"plan {args.op}: give {flags}")
    if args.threads:
        tilery.set_num_threads(args.threads)
    plan = planner(**arguments)
    findings = tilery.check(plan)
    if args.json:
        print_json(plan.to_dict())
    else:
        show(*describe_plan(plan.to_dict()), *describe_findings(findings))
    return 1 if findings else 0
