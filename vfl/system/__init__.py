"""The few calls that differ between operating systems.

`posix` and `windows` each define all the names below. Other modules import them from here.
"""

import sys

if sys.platform == "win32":
    from vfl.system import windows as _native
else:
    from vfl.system import posix as _native

# Who may read a file.
SUPERUSER = _native.SUPERUSER
current_user = _native.current_user
owner_of = _native.owner_of
is_mine = _native.is_mine
open_private = _native.open_private
make_folder_private = _native.make_folder_private
others_have_access = _native.others_have_access
how_to_make_private = _native.how_to_make_private

# Files and folders.
is_reserved_name = _native.is_reserved_name
retry_while_in_use = _native.retry_while_in_use
sync = _native.sync
sync_descriptor = _native.sync_descriptor

# Processes.
RELOAD_SIGNAL = _native.RELOAD_SIGNAL
signal_self = _native.signal_self
after_fork = _native.after_fork
interpreter = _native.interpreter
peak_memory = _native.peak_memory
raise_socket_limit = _native.raise_socket_limit

# The terminal.
prepare_output = _native.prepare_output
shell_quote = _native.shell_quote
sha256_command = _native.sha256_command
