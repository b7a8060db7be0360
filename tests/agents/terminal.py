"""Runs the command `argv[1:]` in a pseudoterminal, and forwards stdin to it."""

import os
import pty
import sys

sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))
