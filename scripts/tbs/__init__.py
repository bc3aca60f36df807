# SPDX-License-Identifier: GPL-2.0-only
"""The code behind the commands in scripts/."""
