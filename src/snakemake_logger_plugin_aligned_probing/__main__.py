"""Snakemake with our logger, unless the user or a profile names another."""

import io
import os
import sys
from contextlib import redirect_stderr

from snakemake.exceptions import print_exception

from aligned_probing.workflow import collector, lifeline
from snakemake_logger_plugin_aligned_probing import NAME, flush_preamble, preamble

MAKE = "ALIGNED_PROBING_MAKE"  # the process id of `make run`, which is the one that a user kills


def main() -> int:
    collector.slow_down()
    from snakemake.cli import args_to_api, parse_args

    if MAKE in os.environ:
        lifeline.follow(MAKE)
        del os.environ[MAKE]
    sys.argv[0] = "aligned-probing run"  # as the help and usage errors call it
    try:
        with redirect_stderr(said := io.StringIO()):  # the paths of the profiles
            parser, arguments = parse_args(sys.argv[1:])
    finally:
        preamble.append(said.getvalue())
    if arguments.logger or arguments.debug:  # a debugger needs the terminal
        flush_preamble()
    else:
        arguments.logger = [NAME]
    return 0 if args_to_api(arguments, parser) else 1


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
except Exception as error:
    print_exception(error)
    sys.exit(1)
finally:
    flush_preamble()
