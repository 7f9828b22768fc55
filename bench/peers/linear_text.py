"""Run Vowpal Wabbit's logistic regression over a file, and print lines a second.

This is the vw command's own driver, with its parser on a second thread. Python's
start-up is left out of the time.
"""

import argparse
import time

import vowpalwabbit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("lines", type=int)
    parser.add_argument("--tuned", action="store_true", help="let the parser run further ahead")
    args = parser.parse_args()
    options = ["--data", args.path, "--loss_function", "logistic", "--final_regressor", args.path + ".model", "--quiet"]
    if args.tuned:
        options += ["--example_queue_limit", "1024"]

    began = time.perf_counter()
    workspace = vowpalwabbit.Workspace(arg_list=options)
    lines, loss = workspace.get_weighted_examples(), workspace.get_sum_loss()
    workspace.finish()
    elapsed = time.perf_counter() - began
    if lines != args.lines or not loss / lines < 0.6:
        raise SystemExit(f"{lines} of {args.lines} lines, with a total loss of {loss}")
    print(lines / elapsed)


if __name__ == "__main__":
    main()
